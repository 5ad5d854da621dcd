"""Tests what a catalogue keeps when footage, logs and outputs change, and what it prunes."""

import os
import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from capera_jax.catalogue import database, opening
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.records import Correction
from tests.support.cards import (
    RGB,
    everything_in,
    failing,
    features,
    film,
    flight_log,
    northward,
    photograph,
    table,
    write_card,
)
from tests.support.catalogues import ranker_of
from tests.support.colour_models import colour_models, killed_at
from tests.support.commands import capera, refused

FIRST, SECOND, PHOTO = "DCIM/100/DJI_0001.MP4", "DCIM/101/DJI_0001.MP4", "DCIM/101/DJI_0002.JPG"
CAPTIONS = ["A red field.", "A blue field.", "A yellow field.", "A green field."]
SUBTITLE = "subtitles/100/DJI_0001.captions.srt"


@pytest.fixture
def card(tmp_path):
    return write_card(tmp_path / "alice/card")


@pytest.fixture
def index(card, out):
    """Runs `index`, by default on the card, and counts the moments that were embedded."""

    def run(*arguments, status=0, before_each=None):
        paths = [] if any(isinstance(word, os.PathLike) for word in arguments) else [card]
        embedding = mock.Mock(side_effect=before_each)
        with colour_models(embedding):
            result = capera("index", *paths, *arguments, f"--output={out}")
        assert result.status == status, result.err
        result.embedded = embedding.call_count
        return result

    return run


def column(out, name):
    return [row[name] for row in table(out)]


def hits(out, colour, words=""):
    with opening.for_reading(out) as catalogue:
        return ranker_of(catalogue).best(words, np.float32(RGB[colour]) / 255, top=10)


def test_last_weeks_flights_stay_when_the_card_is_formatted(index, card, out, tmp_path):
    index()
    last_week = card.rename(tmp_path / "drawer")
    film(card / FIRST, "green", "yellow", "green")
    assert "Files: 1 indexed, 3 offline. " in index().out
    assert column(out, "online") == ["False"] * 2 + ["True"] * 3 + ["False"] * 2
    best = hits(out, "blue")[0]
    assert (best.moment.caption, best.moment.place) == ("A blue field.", (52.0003, 4.0))
    assert best.moment.thumbnail and not best.footage.online
    page = (out / "index.html").read_text()
    assert page.count('class="offline"') == 4 and page.count("DJI_0001.MP4#t=") == 3
    assert b"A green field." in (out / SUBTITLE).read_bytes()
    assert len(everything_in(out / "subtitles")) == 3 and not list(out.glob("*.bak"))

    shutil.rmtree(card)
    last_week.rename(card)
    assert hits(out, "blue")[0].footage.online  # A search looks for itself.
    assert "Files: 3 unchanged, 1 offline. " in index().out


def test_copies_are_one_hit_at_a_path_that_is_online(index, card, out, tmp_path):
    disk = shutil.copytree(card, tmp_path / "disk")
    assert "3 indexed, 3 recognised" in index(card, disk).out
    assert column(out, "caption") == CAPTIONS and len(hits(out, "red")) == 4
    shutil.rmtree(card)
    assert hits(out, "red")[0].footage.path == disk / FIRST


def test_a_log_that_is_lost_or_cut_short_costs_no_place(index, card, out):
    index("--nocaptions")
    before, log = features(out, "LineString"), (card / FIRST).with_suffix(".SRT")
    for spoil in (lambda: log.write_text(flight_log(northward(1))), lambda: log.write_text("")):
        spoil()
        index("--nocaptions")
        assert features(out, "LineString") == before
    log.unlink()
    assert not index().embedded and column(out, "caption") == CAPTIONS
    assert column(out, "latitude") == ["52.0001", "52.0003", "", "-33.86"]
    assert features(out, "LineString") == before
    index("--config.decode.longest_event=1")
    assert column(out, "latitude")[:4] == [str(north) for north, _ in northward(4)]


def test_another_log_corrects_the_places(index, card, out):
    index()
    (card / FIRST).with_suffix(".SRT").write_text(flight_log(northward(2, 10.0)))
    assert "contradicts the places in the catalogue. It replaces them" in index().err
    assert column(out, "latitude")[:2] == ["10.0001", "10.0001"]


def test_a_copy_beside_another_flights_log_keeps_its_places(index, card, out):
    index()
    shutil.copy(card / FIRST, card / "a.MP4")
    (card / "a.SRT").write_text(flight_log(northward(4, 10.0)))
    assert "a.SRT contradicts the places in the catalogue. They stay" in index().err
    index(card / "a.MP4", "--config.decode.max_length=9")
    assert column(out, "latitude")[:2] == ["52.0001", "52.0003"]


def test_a_log_of_unknown_offset_does_not_replace_a_track(index, card, out):
    index()
    before = features(out, "LineString")
    (card / FIRST).with_suffix(".SRT").write_text(flight_log([(52.0, 4.0)] * 300))
    index()
    assert features(out, "LineString") == before and column(out, "latitude")[0] == "52.0001"


def test_photos_of_different_days_have_their_own_dates(index, card, out):
    index()
    photograph(card / PHOTO, "red", taken="2025:09:20 12:00:00")
    index()
    page = (out / "index.html").read_text()
    assert "2 Jun 2025" in page and "20 Sep 2025" in page


def test_a_trimmed_videos_outputs_have_nothing_of_the_rest_of_the_flight(index, card, out):
    (card / FIRST).with_suffix(".SRT").write_text(flight_log(northward(300)))
    index(card / FIRST)
    assert not any(b"52.0" in path.read_bytes() for path in out.glob("*.*"))


def test_answers_lie_beside_the_captions_and_the_question_is_not_remembered(index, card, out):
    index()
    assert not index("--config.vlm.prompt=Is it red?").embedded
    index("--config.vlm.prompt=Is it red?", "--config.decode.max_length=2")
    film(card / "new.mp4", "red", "green")
    assert "1 indexed, 3 unchanged" in index().out
    assert column(out, "caption") == [*CAPTIONS, "A red field.", "A green field."]
    assert column(out, "answer: Is it red?") == ["Yes.", "No.", "No.", "No.", "", ""]
    assert "1 indexed, 3 unchanged" in index("--config.vlm.prompt=Is it red?").out
    assert hits(out, "red")[0].moment.answers == {"Is it red?": ("Yes.", None)}


def test_a_question_of_new_footage_gives_no_caption(index, out):
    index("--config.vlm.prompt=Is it red?")
    assert column(out, "caption") == [""] * 4 and not (out / "subtitles").exists()
    assert not index().embedded and column(out, "caption") == CAPTIONS
    assert column(out, "answer: Is it red?") == ["Yes.", "No.", "No.", "No."]


def test_the_captions_of_earlier_settings_come_back_without_a_model(index, card, out):
    index("--model=smolvlm")
    before = table(out)
    index("--config.decode.longest_event=1")
    assert len(table(out)) == 7
    with mock.patch.object(Models, "caption_job", side_effect=AssertionError):
        assert not index("--model=smolvlm").embedded
        assert table(out) == before and "3 unchanged" in index().out


def test_a_correction_outlasts_every_analysis_and_is_searched(index, out):
    index()
    with opening.for_writing(out) as catalogue:
        catalogue.correct(hits(out, "blue")[0].footage.digest, Correction(2.2, 3, "Our reservoir."))
        assert len(catalogue.search_index.full_text_matches("reservoirs", 9)) == 1
    index("--config.decode.longest_event=1")
    assert column(out, "caption")[1:4] == ["A red field.", "Our reservoir.", "A blue field."]


def test_prune_forgets_and_names_only_what_has_gone_from_its_paths(index, card, out, tmp_path):
    other = film(tmp_path / "other/a.mp4", "blue", "green")
    shutil.copy(card / PHOTO, other.parent)
    index(card, other.parent)
    shutil.rmtree(other.parent)
    (card / PHOTO).unlink()
    (card / SECOND).rename(card / "renamed.mp4")
    (card / FIRST).with_suffix(".SRT").unlink()
    film(card / FIRST, "green")
    result = index("--prune")
    assert result.out.startswith(
        f"Forgot {card / FIRST}\nFiles: 1 indexed, 1 moved, 2 offline, 1 f"
    )
    assert "DJI_0002.JPG has gone, but its footage is known elsewhere" in result.err
    assert len(table(out)) == len(hits(out, "red")) == 5
    assert not any(b"52.000" in path.read_bytes() for path in out.glob("*.*"))


def test_prune_needs_a_folder_that_is_there_but_it_may_be_empty(index, card, out):
    index()
    assert "give a PATH" in refused("index", "--prune", f"--output={out}")
    shutil.rmtree(card)
    assert "No such file" in index("--prune", status=2).err and len(table(out)) == 4
    card.mkdir()
    assert "3 forgotten" in index("--prune").out and not table(out)
    assert not (out / "subtitles").exists()


@pytest.mark.parametrize("flags", [[], ["--prune"]])
def test_a_card_that_is_unplugged_during_a_run_loses_nothing(index, card, out, flags):
    def unplug():
        shutil.rmtree(card)
        card.mkdir()

    index()
    film(card / "new.mp4", "green")
    result = index(*flags, before_each=unplug, status=3)
    assert ("Nothing is pruned" in result.err) == bool(flags) and "3 offline" in result.out
    assert column(out, "caption") == CAPTIONS


def test_a_moved_file_that_cannot_be_read_is_not_pruned(index, card, out):
    index()
    (card / FIRST).rename(card / "moved.mp4")
    with failing("moved.mp4", "open"):
        assert "Nothing is pruned" in index("--prune", status=3).err
    assert column(out, "caption") == CAPTIONS


@pytest.mark.parametrize("name", ["captions.csv", "index.html", "captions.kml", SUBTITLE])
def test_an_edited_output_is_kept_and_ours_goes_beside_it(index, out, name):
    index()
    edited, ours = out / name, (out / name).read_bytes()
    beside = edited.with_suffix(f".new{edited.suffix}")
    edited.write_bytes(ours + b"mine")
    assert f"{name} was edited, so it is kept" in index().err
    assert (edited.read_bytes(), beside.read_bytes()) == (ours + b"mine", ours)
    beside.write_bytes(b"mine too")
    index()
    assert beside.read_bytes() == b"mine too" and len(list(out.rglob("*.new*"))) == 2
    edited.unlink()
    index()
    assert edited.read_bytes() == ours and list(out.rglob("*.new*")) == [beside]


def test_an_edited_output_is_not_removed_with_its_footage_or_its_places(index, card, out):
    index()
    for name in (SUBTITLE, "captions.kml"):
        (out / name).write_text("mine")
    (card / FIRST).unlink()
    assert "captions.kml is out of use, but kept" in index("--prune", "--noplaces").err
    assert (out / SUBTITLE).read_text() == (out / "captions.kml").read_text() == "mine"


def test_no_kill_makes_an_output_look_edited(index, card, out, tmp_path):
    index()
    film(card / "new.mp4", "green")
    start, command = shutil.copytree(out, tmp_path / "start"), ["index", card, f"--output={out}"]
    steps, whole = killed_at(0, *command), everything_in(out)
    for step in range(steps - 18, steps, 3):
        shutil.rmtree(out)
        shutil.copytree(start, out)
        assert killed_at(step, *command) is None
        index()
        assert everything_in(out) == whole


def test_outputs_that_are_made_to_be_sent_name_no_folder_above_the_indexed_ones(
    index, card, out, tmp_path
):
    index(card, film(tmp_path / "bob/disk/a.mp4", "green").parent)
    for name in ("captions.geojson", "captions.kml"):
        assert "card/DCIM/100/DJI_0001.MP4" in (text := (out / name).read_text())
        assert "alice" not in text
    index(film(tmp_path / "carol/b.mp4", "blue", "red"))
    index(card.parent, "--noplaces")
    sent = everything_in(out)
    del sent["catalogue.sqlite"]
    assert not any(name in str(sent) for name in ("alice", "bob", "carol", tmp_path.name))
    assert column(out, "file")[-3:] == ["disk/a.mp4", "b.mp4", "b.mp4"]


@pytest.mark.parametrize("lost", [1, 1000, 4096, 10**9])
def test_a_catalogue_that_is_cut_short_or_emptied_is_refused_and_all_is_left(index, out, lost):
    index()
    path = out / database.NAME
    path.write_bytes(path.read_bytes()[:-lost])
    before = {file: file.read_bytes() for file in out.rglob("*.*") if file.is_file()}
    assert "is damaged" in index(status=2).err
    assert "is damaged" in refused("search", f"--index={out}", "a")
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("value", ["moments.frames", "moments.thumbnail", "gists.gist"])
def test_changed_vectors_are_not_searched_and_the_next_run_mends_them(index, out, value):
    index()
    whole, (name, field) = everything_in(out), value.split(".")
    with closing(sqlite3.connect(out / database.NAME)) as connection, connection:
        connection.execute(f"UPDATE {name} SET {field} = zeroblob(length({field})) WHERE id = 1")
    with mock.patch("capera_jax.catalogue.ranking.log") as log:
        assert len(hits(out, "red")) == 3 and log.warning.call_count == 1
    assert index().embedded == 1 and len(hits(out, "red")) == 4
    assert everything_in(out)["index.html"] == whole["index.html"]
