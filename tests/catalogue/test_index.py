"""The `index` command, on toy models with random weights."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
import srt

from capera_jax.catalogue import database, progress
from capera_jax.catalogue.planning import FilePlan
from capera_jax.errors import MediaError, printable
from capera_jax.inference.embedder import Embedder
from capera_jax.media.video import Video
from capera_jax.storage import files, locks
from capera_jax.weights.checkpoints import Checkpoints
from tests.support.cards import (
    FIRST,
    PHOTO,
    SECOND,
    everything_in,
    failing,
    features,
    film,
    flight_log,
    northward,
    table,
)
from tests.support.commands import CLIPS, ROOT, capera, flags, refused, searched_rows, succeed


@pytest.fixture
def index(card, out, toy):
    """Indexes for search alone, and tells which files the models were given."""

    def run(*paths, status=0, flags=("--nocaptions",)):
        with mock.patch.object(
            FilePlan, "analysis", autospec=True, side_effect=FilePlan.analysis
        ) as spy:
            result = capera("index", *(paths or [card]), f"--output={out}", *toy[0], *flags)
        assert result.status == status, result.err
        result.analysed = [
            os.path.relpath(call.args[0].copy.path, card) for call in spy.call_args_list
        ]
        return result

    return run


def listed(out, card):
    return [os.path.relpath(row["file"], card) for row in table(out)]


def test_the_catalogue_has_the_rows_that_caption_gives_with_their_places(made, toy):
    card, out, _ = made
    said = succeed("caption", card, "--format=json", toy[0][1], *toy[1])
    rows = json.loads(said.out)
    assert [
        (row["start"], row["end"], row.get("latitude"), row.get("longitude")) for row in rows
    ] == [
        (0, 2, 52.0001, 4.0),
        (2, 4, 52.0003, 4.0),
        (0, 2, None, None),
        (0, 0, -33.86, 151.21),
    ]
    assert "latitude" not in rows[2]
    points = [point["properties"] for point in features(out, "Point")]
    rows = [row | {"file": os.path.relpath(row["file"], card / "DCIM")} for row in rows]
    rows = [row | {"logprob": pytest.approx(row["logprob"], abs=1e-4)} for row in rows]
    dates = [point.pop("filmed")[:19] for point in points]
    assert dates == ["2025-06-01T09:30:00", "2025-06-01T09:30:00", "2025-06-02T10:00:00"]
    assert points == [rows[number] for number in (0, 1, 3)]
    assert (rows[0]["height"], rows[0]["movers"]) == (5, []) and "camera" not in rows[3]
    [line] = features(out, "LineString")
    assert line["geometry"]["coordinates"] == [[east, north] for north, east in northward(4)]
    assert listed(out, card) == [FIRST, FIRST, SECOND, PHOTO]
    subtitles = (out / "subtitles/100/DJI_0001.captions.srt").read_text()
    assert [cue.end.seconds for cue in srt.parse(subtitles)] == [2, 4]


def test_captions_table_has_place_columns_only_if_a_file_has_a_place(made, toy):
    def lines(*names):
        paths = [made[0] / name for name in names]
        return succeed("caption", *paths, "--format=csv", toy[0][1], *toy[1]).out.splitlines()

    assert lines(SECOND)[0] == "file,start,end,caption,logprob,camera,movers"
    assert lines(PHOTO)[0] == "file,start,end,caption,logprob,latitude,longitude"
    heading, unplaced, placed = lines(SECOND, PHOTO)
    assert heading.endswith(",latitude,longitude,height,speed,altitude,heading,camera,movers")
    assert unplaced.endswith(",[]") and placed.endswith(",-33.86,151.21,,,,,,")


def test_progress_tells_of_footage_done_and_time_left(made):
    assert "1 of 3 files, 0:04 of 0:06 of footage, about " in made[2].err
    assert made[2].out.startswith("Files: 3 indexed. ") and "has 4 moments" in made[2].out


def test_time_left_follows_the_pace_of_what_was_analysed(card, warnings):
    warnings.set_level("INFO", "capera_jax")
    paths = [card / name for name in (PHOTO, FIRST, SECOND)]
    with (
        mock.patch("time.monotonic", return_value=0) as clock,
        progress.Progress(paths, lambda: 30) as shown,
    ):
        shown.finished(paths[0], analysed=False)
        clock.return_value = 30 + 10 * (4 + progress.EACH_FILE)
        shown.finished(paths[1], analysed=True)
    assert warnings.messages[0].endswith("2 of 3 files, 0:04 of 0:06 of footage, about 1:10 left")


def test_a_second_run_changes_nothing_and_does_not_import_jax(made):
    card, out, _ = made
    before = everything_in(out)
    script = "import sys; from capera_jax.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "index", card, f"--output={out}"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "3 unchanged" in said and "jax" not in said.split()
    assert everything_in(out) == before


def test_the_rest_is_made_again_from_the_database_without_the_card(index, card, out):
    index()
    shutil.rmtree(card)
    assert "3 offline" in succeed("index", f"--output={out}").out and len(table(out)) == 4
    before = everything_in(out)
    for name in ("index.html", "captions.csv", "captions.geojson", "captions.kml"):
        (out / name).unlink()
    succeed("index", f"--output={out}")
    assert everything_in(out) == before


def test_only_new_and_changed_files_are_analysed(index, card, out):
    assert index().analysed == [FIRST, SECOND, PHOTO]
    film(card / SECOND, "green", "red", "blue")
    film(card / "new.mp4", "green")
    os.utime(card / FIRST, (0, 0))
    shutil.copy(card / PHOTO, card / "copy.jpg")
    result = index()
    assert result.analysed == [SECOND, "new.mp4"] and "1 unchanged, 2 recognised" in result.out
    assert listed(out, card) == [FIRST] * 2 + [SECOND] * (1 + 3) + [PHOTO, "new.mp4"]


def test_moved_and_deleted_files_are_noticed_without_a_model(index, card, out):
    index()
    (card / FIRST).rename(card / "moved.mp4")
    (card / PHOTO).unlink()
    result = index()
    assert not result.analysed and "1 unchanged, 1 moved, 1 offline" in result.out
    assert listed(out, card) == [SECOND, PHOTO, "moved.mp4", "moved.mp4"]
    assert len(features(out, "Point")) == 3 and features(out, "LineString")  # Without its log.
    online = {
        os.path.relpath(row["file"], card): row["online"] for row in searched_rows(out, "red")
    }
    assert online == {SECOND: True, PHOTO: False, "moved.mp4": True}
    assert "DJI_0002.JPG (offline) at " in succeed("search", f"--index={out}", "red").out


def test_a_card_at_another_place_is_the_same_card(index, card, out):
    index()
    elsewhere = card.rename(card.with_name("elsewhere"))
    assert not index(elsewhere).analysed
    assert listed(out, elsewhere) == [FIRST, FIRST, SECOND, PHOTO]


def test_a_log_that_comes_later_gives_places_without_a_model(index, card, out):
    index()
    (card / SECOND).with_suffix(".SRT").write_text(flight_log(northward(2, 10.0, 20.0)))
    assert not index().analysed and table(out)[2]["latitude"] == "10.0001"


def test_a_shells_star_does_not_make_flights_of_logs_and_proxies(index, card):
    shutil.copy(card / FIRST, (card / FIRST).with_suffix(".LRF"))
    assert "Files: 1 indexed. " in index(*(card / FIRST).parent.iterdir()).out


def test_a_passing_failure_of_the_disk_costs_nothing(index, card, out, toy):
    with failing("DJI_0001.SRT", "read_bytes"):
        assert "cannot be read (Input/output error)" in index(card / FIRST).err
    assert not index(card / FIRST).analysed and len(features(out, "Point")) == 2
    with failing("DJI_0001.MP4", "open"):
        assert "Input/output error" in index(card / FIRST, flags=toy[1], status=2).err
    assert len(table(out)) == 2
    with mock.patch.object(Video, "read", side_effect=MediaError("Input/output error.")):
        index(card / SECOND, status=2)
    assert index().analysed == [SECOND, PHOTO]


def test_relative_weights_are_found_from_another_directory(index, card, toy, monkeypatch):
    monkeypatch.chdir(Path(toy[1][0].partition("=")[2]).parent)
    index(card / PHOTO, flags=["--config.encoder.weights=smolvlm", *toy[1][1:]])
    monkeypatch.chdir(card)
    assert index(flags=()).analysed == [FIRST, SECOND]


def test_a_card_that_is_not_plugged_in_keeps_its_entries(index, card, out, tmp_path):
    index()
    other = film(tmp_path / "other/a.mp4", "green").parent
    shutil.rmtree(card / "DCIM")
    assert "no video or photo" in index(status=2).err
    assert "passed over" in index(card, other).err
    card.rmdir()
    assert "No such file" in index(card, other, status=2).err
    index(other)
    assert len(table(out)) == 5


def test_a_bad_file_is_named_each_time_and_loads_no_model(index, card, out):
    (card / "cut.mp4").write_bytes((card / FIRST).read_bytes()[:600])
    (card / "gone.mp4").symlink_to("nowhere")
    os.mkfifo(card / "pipe.mp4")
    first, second = index(status=3), index(status=3)
    for result in (first, second):
        assert "cut.mp4: cut off" in result.err and "gone.mp4: this link cannot" in result.err
        assert "pipe.mp4: not an ordinary file" in result.err and "3 unreadable" in result.out
    assert not second.analysed and len(table(out)) == 4
    assert "3 files or folders could not be read" in (out / "index.html").read_text()
    film(card / "cut.mp4", "green")
    assert index(card / "cut.mp4").analysed == ["cut.mp4"]


def test_a_file_that_changes_while_it_is_read_is_left_for_the_next_run(index, card, out):
    def frames(*arguments, original=Embedder.frames):
        os.utime(card / FIRST, (1, 1))
        return original(*arguments)

    with mock.patch.object(Embedder, "frames", frames):
        assert "changed or vanished" in index(status=3).err
    assert index().analysed == [FIRST]


def test_captions_are_added_later_kept_by_nocaptions_and_follow_the_model(index, card, out, toy):
    index(card / SECOND)
    assert [(row["caption"], row["logprob"]) for row in table(out)] == [("", "")]
    assert index(card / SECOND, flags=toy[1]).analysed == [SECOND]
    [captioned] = table(out)
    assert captioned["caption"] and index().analysed == [FIRST, PHOTO]
    assert table(out)[2] == captioned
    assert index(card / PHOTO, card / SECOND, flags=()).analysed == [PHOTO]  # By the same model.
    assert index(card / SECOND, flags=["--config.decode.max_length=2"]).analysed == [SECOND]
    assert float(table(out)[2]["logprob"]) != float(captioned["logprob"])
    assert "not a workdir" in index(flags=["--model=nowhere"], status=2).err
    assert not index(card / SECOND, flags=()).analysed


def test_a_field_that_no_model_has_checked_is_not_remembered(index, card, toy):
    index(card / PHOTO, flags=toy[1])
    assert not index(card / PHOTO, flags=["--config.mesh.typo=1"]).analysed
    assert index(card / SECOND, flags=()).analysed == [SECOND]


def test_an_export_captions_a_catalogue_wherever_it_lies(index, card, toy, tmp_path):
    succeed("export", "--model=smolvlm", f"--output={tmp_path / 'a'}", toy[0][1], *toy[1])
    assert index(card / PHOTO, flags=[f"--model={tmp_path / 'a'}"]).analysed
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert not index(card / PHOTO, flags=[f"--model={moved}"]).analysed
    assert index(flags=()).analysed == [FIRST, SECOND]


def test_captions_follow_a_run_that_was_resumed_and_trained_further(index, card, toy, tmp_path):
    run, save = tmp_path / "run", Checkpoints.save
    fields = CLIPS | {"train.steps": 8, "train.score_test": False}
    train = ["--config=timesformer", *flags(fields), toy[0][1], f"--workdir={run}"]

    def train_until(last):
        def save_or_stop(self, step, state, cider):
            if step > last:
                raise KeyboardInterrupt
            save(self, step, state, cider=step)  # The latest is the best, so two are always kept.

        with mock.patch.object(Checkpoints, "save", save_or_stop):
            return capera(*train).status

    assert train_until(4) == 130
    assert files.names(run / "checkpoints") == {"2", "4"}
    assert index(card / PHOTO, flags=[f"--model={run}"]).analysed == [PHOTO]

    (run / "checkpoints/6.orbax-checkpoint-tmp").mkdir()  # A save that has not ended is no change.
    assert not index(card / PHOTO, flags=()).analysed

    assert train_until(8) == 0
    assert files.names(run / "checkpoints") == {"6", "8"}
    assert index(card / PHOTO, flags=()).analysed == [PHOTO]


def test_what_is_not_ours_is_never_written_to(index, card, out):
    assert "among the footage" in refused("index", card, f"--output={card / 'DCIM/out'}")
    out.mkdir()
    (out / "index.html").write_text("mine")
    assert "index.html would be replaced" in index(status=2).err
    (out / "index.html").rename(out / "notes.txt")
    with closing(sqlite3.connect(out / database.NAME)) as connection:
        connection.execute("CREATE TABLE mine (x)")
    before = (out / database.NAME).read_bytes()
    assert "not a catalogue of ours" in index(status=2).err
    assert (out / database.NAME).read_bytes() == before and not (card / "DCIM/out").exists()


def test_a_second_run_at_once_is_refused_but_a_search_is_not(index, out):
    index()
    with locks.lock(out):
        assert "Another run is using" in index(status=2).err
        assert searched_rows(out, "red")


def test_a_damaged_or_newer_catalogue_is_refused_and_left_alone(index, out):
    index()
    with closing(sqlite3.connect(out / database.NAME)) as connection:
        connection.execute("PRAGMA user_version = 4")
    assert "newer capera_jax" in index(status=2).err
    (out / database.NAME).write_bytes((out / database.NAME).read_bytes()[:5000])
    assert "is damaged" in index(status=2).err and "is damaged" in refused(
        "search", f"--index={out}", "a"
    )
    assert (out / database.NAME).stat().st_size == 5000


def test_a_full_disk_stops_the_run_and_keeps_what_was_done(index, card, out):
    def connect(*arguments, original=sqlite3.connect, **options):
        connection = original(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # Which means no more than it has.
        return connection

    index(card / PHOTO)
    film(card / "long.mp4", *["red", "blue"] * 20)
    with mock.patch("sqlite3.connect", connect):
        assert "catalogue.sqlite is full" in index(status=4).err
    assert PHOTO not in index().analysed and len(table(out)) == 44


def test_a_yes_or_no_question_is_stored_with_its_probability(made, tmp_path):
    card, out = made[0], shutil.copytree(made[1], tmp_path / "out")
    succeed("index", card / PHOTO, f"--output={out}", "--config.vlm.prompt=Is there smoke?")
    row = table(out)[-1]  # Nothing can be seen in a photo of one colour.
    assert (row["answer: Is there smoke?"], row["probability: Is there smoke?"]) == (
        "Unsure.",
        "0.5",
    )
    assert "Unsure.</bdi> (50% yes)" in (out / "index.html").read_text()


def test_a_question_replaces_no_caption_and_gets_the_answer_that_caption_gives(made, toy, tmp_path):
    card, out = made[0], shutil.copytree(made[1], tmp_path / "out")
    succeed("index", card, f"--output={out}", "--config.vlm.prompt=a")
    said = succeed("caption", card, "--format=json", "--prompt=a", toy[0][1], *toy[1])
    texts = [printable(row["caption"]) for row in json.loads(said.out)]
    answers = [{"answer: a": text, "probability: a": ""} for text in texts]
    assert table(out) == [row | more for row, more in zip(table(made[1]), answers, strict=True)]
