"""Tests `index` on disks as people have them: with locked folders, bins, and times that shift."""

import contextlib
import os
import shutil
import sqlite3
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from capera_jax.catalogue import database, findings, opening, stamps, update
from capera_jax.catalogue.models import Models
from capera_jax.storage import files
from tests.support.cards import (
    FIRST,
    PHOTO,
    RGB,
    SECOND,
    features,
    film,
    flight_log,
    northward,
    photograph,
    table,
)
from tests.support.colour_models import colour_models
from tests.support.commands import capera
from tests.support.permissions import locked
from tests.support.photo_files import raw_photo

HOUR = 3600


@pytest.fixture
def index(card, out):
    def run(*arguments, status=0):
        with colour_models():
            result = capera("index", *arguments, f"--output={out}")
        assert result.status == status, result.err
        return result

    return run


def page(out):
    return (out / "index.html").read_text()


def online(out):
    """What a search says of each file, in the order in which they were indexed."""
    with opening.for_reading(out) as catalogue:
        return [footage.online for footage in catalogue.footage()]


def shift(seconds, *paths):
    for path in paths:
        os.utime(path, ns=(0, path.stat().st_mtime_ns + seconds * 10**9))


@contextlib.contextmanager
def no_model_and_no_hashing(card):
    def digest(path, original=files.file_digest):
        assert not path.is_relative_to(card)
        return original(path)

    with (
        mock.patch.object(files, "file_digest", digest),
        mock.patch.object(update.Planner, "plan", side_effect=AssertionError),
        mock.patch.object(Models, "_loading", side_effect=AssertionError),
    ):
        yield


@pytest.mark.parametrize("mode", [0, 0o444])
def test_a_locked_folder_is_named_until_it_can_be_read(index, card, out, mode):
    with locked(card / "DCIM/101", mode) as folder:
        result = index(card, status=3)
    assert f"error: {folder}: this folder cannot be read (Permission denied)." in result.err
    assert result.out.startswith("Files: 1 indexed. ")
    assert result.out.endswith("\nNot read: 1 unreadable.\n")
    index(card / FIRST)
    assert "card/DCIM/101</bdi>: this folder cannot be read" in page(out)
    assert "Not read" not in index(card).out and "could not be read" not in page(out)


def test_a_locked_file_is_on_the_page_too(index, card, out):
    with locked(card / PHOTO):
        index(card, status=3)
    assert "DJI_0002.JPG</bdi>: Permission denied." in page(out)
    index(card)
    assert "could not be read" not in page(out)


def test_a_locked_root_gets_its_true_cause_and_stops_no_other(index, card, out, tmp_path):
    other = film(tmp_path / "other/a.mp4", "green").parent
    for folder, root in [(card, card), (card, card / "DCIM"), (card / "DCIM", card)]:
        with locked(folder):
            message = index(root, status=2).err
        assert "Permission denied" in message and "no video" not in message and not out.exists()
    with locked(card):
        assert "passed over" not in index(card, other, status=3).err


def test_prune_forgets_nothing_that_lies_in_a_locked_folder_or_was_moved_there(index, card, out):
    index(card)
    (card / FIRST).rename(card / "DCIM/101/moved.mp4")
    film(card / "new.mp4", "green")
    with locked(card / "DCIM/101") as folder:
        assert f"Nothing is pruned, since {folder} cannot" in index(card, "--prune", status=3).err
    assert len(table(out)) == 5
    shutil.rmtree(folder)
    index(card)
    assert "could not be read" in page(out)
    assert "3 forgotten" in index(card, "--prune").out and "could not be read" not in page(out)


def test_prune_keeps_what_lies_behind_a_link_to_an_unplugged_disk(index, card, out, tmp_path):
    disk = film(tmp_path / "disk/a.mp4", "green").parent
    (card / "archive").symlink_to(disk)
    index(card)
    shutil.rmtree(disk)
    assert "archive: this link cannot be followed" in index(card, "--prune", status=3).err
    assert len(table(out)) == 5 and "card/archive</bdi>" in page(out)


def test_footage_that_was_catalogued_from_a_bin_is_not_forgotten(index, card, out):
    film(card / "#recycle/a.mp4", "green")
    (card / "#recycle/cut.mp4").write_bytes(b"")
    index(card, card / "#recycle", status=3)
    result = index(card, "--prune")
    assert result.out.endswith("Not read: 1 bin, snapshot or system folder (#recycle).\n")
    assert online(out) == [True] * 4 and "could not be read" not in page(out)


def test_footage_under_other_suffixes_is_indexed(index, out, tmp_path):
    card = tmp_path / "recovered"
    film(card / "FILE0001.CHK", "red")
    film(card / "GL010007.LRV", "blue")
    film(card / "MOV003.MOD", "green", format="vob", codec="mpeg2video")
    photograph(card / "a.jpg", "yellow").rename(card / "PIC_0001.insp")
    (card / "main.ts").write_text("export const a = 1;\n")
    assert index(card).out.endswith("\nNot read: 1 other file (.ts).\n")
    assert [row["caption"].split()[1] for row in table(out)] == ["red", "blue", "green", "yellow"]


def test_a_raw_photo_is_indexed_unless_its_jpeg_is(index, out, tmp_path):
    photograph(tmp_path / "raw/a.JPG", "green")
    for name, colour in {"a.DNG": "red", "b.DNG": "blue"}.items():
        scene = np.full((480, 640, 3), RGB[colour], np.uint8)
        (tmp_path / "raw" / name).write_bytes(raw_photo(scene, [scene]))
    assert index(tmp_path / "raw").out.endswith("\nNot read: 1 raw twin of a photo.\n")
    assert [row["caption"] for row in table(out)] == ["A green field.", "A blue field."]


@pytest.mark.parametrize("seconds", [HOUR, -HOUR, 5 * HOUR + 45 * 60, -19 * HOUR])
def test_a_shift_of_all_times_by_a_zone_is_no_change(index, card, out, seconds):
    index(card)
    before = page(out)
    shift(seconds, *card.rglob("*.*"))
    assert online(out) == [True] * 3
    with no_model_and_no_hashing(card), mock.patch.object(findings, "read_geotags", None):
        assert "offline" not in index().out
        assert "Files: 3 unchanged. " in index(card).out and page(out) == before
        with mock.patch.object(stamps, "with_samples", None):  # The new times are stored.
            assert "Files: 3 unchanged. " in index(card).out
        shift(-seconds, *card.rglob("*.*"))
        assert "Files: 3 unchanged. " in index(card).out


def index_with_a_stray_log(index, card):
    """Indexes the card, and then a copy of its first video beside another flight's log."""
    index(card)
    shutil.copy(card / FIRST, card / "a.MP4")
    (card / "a.SRT").write_text(flight_log(northward(4, 10.0)))
    index(card)


def test_a_shift_does_not_let_another_flights_log_replace_the_places(index, card, out):
    index_with_a_stray_log(index, card)
    shift(HOUR, *card.rglob("*.*"))
    assert "They stay" in index(card / "a.MP4", "--config.decode.max_length=9").err
    assert table(out)[0]["latitude"] == "52.0001"


def test_a_log_of_the_same_size_that_shifted_alone_is_read(index, card, out):
    index(card)
    log = (card / FIRST).with_suffix(".SRT")
    before = log.stat()
    log.write_text(flight_log(northward(4, 53.0)))
    os.utime(log, ns=(0, before.st_mtime_ns + HOUR * 10**9))
    index(card)
    assert log.stat().st_size == before.st_size and table(out)[0]["latitude"] == "53.0001"


def test_another_cards_photo_of_the_same_size_is_not_taken_for_a_shifted_one(index, out, tmp_path):
    def take(grey, hour):
        pixels = np.zeros((900, 900, 3), np.uint8)
        pixels[400:500] = grey  # The two files begin and end alike.
        Image.fromarray(pixels).save(photo)
        os.utime(photo, (0, 1_700_000_000 + hour * HOUR))

    photo = tmp_path / "IMG_0001.BMP"
    take(100, 0)
    index(photo)
    take(101, 1)
    assert online(out) == [False] and "1 indexed, 1 offline" in index(photo).out
    take(100, 2)
    assert online(out) == [True, False] and "1 unchanged, 1 offline" in index(photo).out


@pytest.mark.parametrize("seconds", [HOUR + 2, 48 * HOUR])
def test_a_time_that_no_zone_explains_is_a_change(index, card, out, seconds):
    index(card)
    shift(seconds, card / SECOND)
    assert online(out) == [True, False, True] and "1 recognised" in index(card).out


def make_older(out, forget_places):
    """Leaves the catalogue as version 3 of the geotags, and stamps without samples, would."""
    with contextlib.closing(sqlite3.connect(out / database.NAME)) as connection, connection:
        connection.create_function("shortened", 1, lambda stamp: stamp.rpartition(" ")[0])
        connection.execute(
            "UPDATE copies SET stamp = shortened(stamp), log_stamp = 'v3' || substr(log_stamp, 3)"
        )
        connection.execute("UPDATE geotags SET version = 3")
        if forget_places:
            connection.execute("UPDATE geotags SET filmed = '', fixes = '[]', track = '[]'")


@pytest.mark.parametrize("under", ["", "DCIM/101", None])
def test_an_older_catalogue_gains_places_and_dates_with_no_model(index, card, out, under):
    index(card)
    rows, points = table(out), features(out, "Point")
    make_older(out, forget_places=True)
    with no_model_and_no_hashing(card):
        index(*[] if under is None else [card / under])
        assert table(out) == rows and len(points) == 3
        assert "1 Jun 2025, 09:30" in page(out) and "2 Jun 2025, 10:00" in page(out)
        shift(HOUR, *card.rglob("*.*"))
        assert "Files: 3 unchanged. " in index(card).out


def test_an_upgrade_does_not_let_another_flights_log_replace_the_places(index, card, out):
    index_with_a_stray_log(index, card)
    make_older(out, forget_places=False)
    index(card)
    assert table(out)[0]["latitude"] == "52.0001"
