"""Tests that `index` makes the outputs again when what they show has changed, and only then."""

import os
import shutil
import sqlite3
from collections import Counter
from unittest import mock

import pytest

from capera_jax.catalogue import database, opening, output_key, outputs, page, store
from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.records import Correction
from tests.support.cards import (
    FIRST,
    PHOTO,
    SECOND,
    everything_in,
    film,
    flight_log,
    northward,
    photograph,
    table,
)
from tests.support.colour_models import colour_models
from tests.support.commands import capera


@pytest.fixture
def index(card, out):
    """Runs `index` on the card, and returns whether it rendered the page."""

    def run(*flags, folder=out, paths=(card,), while_rendering=lambda: None):
        def page_files(*arguments):
            while_rendering()
            return page.page_files(*arguments)

        with colour_models(), mock.patch.object(outputs, "page_files", wraps=page_files) as spy:
            run.result = capera("index", *paths, *flags, f"--output={folder}")
        assert run.result.status in (0, 3), run.result.err
        return spy.called

    run()
    return run


def correct(out, **written):
    with opening.for_writing(out) as catalogue:
        catalogue.correct(catalogue.copies()[0].digest, Correction(0, 2, **written))


def shown(folder):
    return {name: text for name, text in everything_in(folder).items() if name != database.NAME}


def made_afresh(index, out):
    """Returns the outputs that the database gives in a folder where there were none."""
    fresh = out.with_name("fresh")
    fresh.mkdir()
    shutil.copy(out / database.NAME, fresh)
    assert index(folder=fresh, paths=())
    return shown(fresh)


def test_an_idle_run_renders_nothing_and_leaves_the_database_as_it_is(index, out):
    before = (out / database.NAME).read_bytes()
    assert not index() and not index(paths=()) and not index("--prune")
    assert (out / database.NAME).read_bytes() == before


def test_a_change_that_no_output_shows_renders_nothing(index, card):
    for path in card.rglob("*.*"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns + 3600 * 10**9))
    (card / "notes.txt").write_text("Battery 2 is weak.")
    assert not index()


CHANGES = {
    "new flight": lambda card, out: film(card / "DCIM/new.mp4", "green"),
    "new log": lambda card, out: (
        (card / SECOND).with_suffix(".srt").write_text(flight_log(northward(2, 10.0)))
    ),
    "changed log": lambda card, out: (
        (card / FIRST).with_suffix(".SRT").write_text(flight_log(northward(5, 10.0)))
    ),
    "offline": lambda card, out: (card / PHOTO).unlink(),
    "renamed": lambda card, out: (card / PHOTO).rename(card / "DCIM/other.jpg"),
    "unreadable": lambda card, out: (card / "cut.mp4").write_bytes(b""),
    "caption": lambda card, out: correct(out, caption="Our barn."),
    "note": lambda card, out: correct(out, note="Call the owner."),
    "mark": lambda card, out: correct(out, mark="confirmed"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_reaches_the_outputs_once(index, card, out, change):
    before = shown(out)
    CHANGES[change](card, out)
    assert index() and not index()
    assert before != shown(out) == made_afresh(index, out)


def test_another_name_for_the_same_path_reaches_the_outputs(index, card, out):
    os.utime(card / PHOTO, (1, 1))
    assert index(paths=[card / PHOTO]) and shown(out) == made_afresh(index, out)


def test_pruning_one_of_two_offline_files_reaches_the_outputs(index, card, out):
    for name in (FIRST, PHOTO):
        (card / name).unlink()
    index()
    assert index("--prune", paths=[card / "DCIM/100"]) and len(table(out)) == 2


def test_a_moved_catalogue_gets_new_links_and_a_renamed_one_needs_none(index, out, tmp_path):
    renamed = out.rename(tmp_path / "renamed")
    assert not index(folder=renamed)
    (tmp_path / "deeper").mkdir()
    moved = renamed.rename(tmp_path / "deeper/out")
    assert index(folder=moved) and f"../../card/{FIRST}" in (moved / "index.html").read_text()


@pytest.mark.parametrize("name", ["catalogue/page.py", "pages/templates/style.css"])
def test_a_change_to_our_code_or_templates_makes_the_outputs_again(index, tmp_path, name):
    package = tmp_path / "package"
    (package / name).parent.mkdir(parents=True)
    with (
        mock.patch.object(output_key, "PACKAGE", package),
        mock.patch.object(output_key, "code_digest", output_key.code_digest.__wrapped__),
    ):
        for text in ("one", "two"):
            (package / name).write_text(text)
            assert index() and not index()


def test_an_edited_output_is_named_each_time_with_nothing_rendered(index, out):
    ours = (out / "captions.csv").read_bytes()
    (out / "captions.csv").write_bytes(ours.upper())
    assert index() and (out / "captions.new.csv").read_bytes() == ours
    assert not index() and "captions.csv was edited" in index.result.err
    (out / "captions.csv").write_bytes(ours)
    assert not index() and not (out / "captions.new.csv").exists()


def test_a_correction_made_while_the_outputs_are_written_reaches_them_next_time(index, out):
    correct(out, note="first")
    index(while_rendering=lambda: correct(out, note="second"))
    assert table(out)[0]["note"] == "first"
    assert index() and table(out)[0]["note"] == "second" and not index()


def test_a_card_that_was_unplugged_just_for_the_outputs_is_online_again(index, card, out, tmp_path):
    def unplug(contents, original=Contents.captioned_videos):
        card.rename(tmp_path / "drawer")
        return original(contents)

    correct(out, note="a change")
    with mock.patch.object(Contents, "captioned_videos", unplug):
        index()
    assert table(out)[0]["online"] == "False"
    (tmp_path / "drawer").rename(card)
    assert index() and table(out)[0]["online"] == "True"


def test_a_large_pages_side_files_are_written_replaced_and_removed(index, out):
    with mock.patch.multiple(page, MAX_IN_ONE_FILE=1, IN_A_SIDE_FILE=1):
        correct(out, note="first")
        index()
        before = {path.name: path.stat().st_ino for path in (out / "page").iterdir()}
        correct(out, note="second")
        index()
        after = {path.name: path.stat().st_ino for path in (out / "page").iterdir()}
        assert len(before) == len(after) > len(before.items() & after.items()) > 0
        (out / "page" / min(after)).unlink()
        assert index() and shown(out) == made_afresh(index, out)
    correct(out, note="third")
    assert index() and not (out / "page").exists()


def test_an_idle_run_looks_at_a_file_once_and_has_no_query_for_each(index, card):
    def idle_run():
        statements = []

        def connect(*arguments, original=sqlite3.connect, **options):
            connection = original(*arguments, **options)
            connection.set_trace_callback(statements.append)
            return connection

        with mock.patch("sqlite3.connect", connect), mock.patch("os.stat", wraps=os.stat) as stat:
            assert not index()
        return len(statements), Counter(str(call.args[0]) for call in stat.call_args_list)

    few, _ = idle_run()
    for number in range(8):
        photograph(card / f"{number}.jpg", taken=f"2025:06:02 10:00:0{number}")
    index()
    more, looks = idle_run()
    assert more == few
    assert [looks[str(card / name)] for name in (FIRST, SECOND, PHOTO)] == [1, 1, 1]
    assert not looks[str((card / SECOND).with_suffix(".SRT"))]


def test_damage_is_found_in_every_batch_of_files(index, out):
    with opening.for_writing(out) as catalogue:
        digests = [copy.digest for copy in catalogue.copies()]
        catalogue._run("UPDATE moments SET thumbnail = x'00' WHERE digest = ?", digests[2])
        with mock.patch.object(store, "BATCH", 2):
            assert list(catalogue.with_intact_pictures([*digests, "unknown"])) == digests[:2]
