"""Tests the table, the maps and the subtitles by reading them as other programs do."""

import html
import ntpath
import os
import re
import shutil
import subprocess
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import pytest

from capera_jax.catalogue import migration, opening
from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.page import draw_map
from capera_jax.media.tracks import Place
from capera_jax.storage import files
from tests.support.cards import everything_in, features, northward, table
from tests.support.catalogues import AWKWARD, enter, filling, moment
from tests.support.commands import succeed

KML = "{http://www.opengis.net/kml/2.2}"
NAME = "<i>&\x1b" + os.fsdecode(b"\xff") + ".mp4"


@pytest.fixture
def out(tmp_path):
    track = northward(4, -33.8612, 151.2134)
    moments = [moment(n, n + 1, text, place=track[n]) for n, text in enumerate(AWKWARD)]
    with filling(tmp_path / "out") as catalogue:
        enter(catalogue, Path("/card", NAME), moments, track)
        enter(
            catalogue, Path("/card/hover.mp4"), [moment(0, 1, "\0\uffff", place=(1, 2))], [(1, 2)]
        )
    return tmp_path / "out"


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="GDAL is not installed")
@pytest.mark.parametrize("name", ["captions.geojson", "captions.kml"])
def test_gdal_reads_each_point_and_line(out, name):
    done = subprocess.run(["ogrinfo", "-ro", "-al", out / name], capture_output=True, check=True)
    printed = done.stdout.decode(errors="replace")
    assert not done.stderr and printed.count("POINT (") == 5 and printed.count("LINESTRING (") == 2
    assert "POINT (151.2134 -33.8612)" in printed and "LINESTRING (2 1,2 1)" in printed
    assert all(f"= {text}\n" in printed for text in AWKWARD)


def test_captions_and_names_stay_text(out):
    assert [row["caption"] for row in table(out)[:4]] == [f"'{AWKWARD[0]}", *AWKWARD[1:]]
    assert table(out)[0]["latitude"] == "-33.8612"
    assert [point["properties"]["caption"] for point in features(out, "Point")[:4]] == AWKWARD
    assert features(out, "Point")[0]["properties"]["file"] == NAME
    marks = ElementTree.parse(out / "captions.kml").findall(f".//{KML}Placemark")
    names = [mark.findtext(f"{KML}name") for mark in marks]
    assert [name.replace("\N{WORD JOINER}", "") for name in names[:4]] == AWKWARD
    assert not re.search("<[a-z/]", "".join(names))
    description = marks[0].findtext(f"{KML}description")
    assert "<" not in description and html.unescape(description).startswith("<i>&\\x1b\\udcff.mp4")


def test_places_are_left_out_of_all_but_the_database_until_asked_for_again(out):
    before = everything_in(out)
    assert (
        "catalogue.sqlite still has them" in succeed("index", f"--output={out}", "--noplaces").err
    )
    succeed("index", f"--output={out}")
    sent = everything_in(out)
    del sent["catalogue.sqlite"], before["catalogue.sqlite"]
    assert before.keys() - sent.keys() == {"captions.geojson", "captions.kml"}
    assert not re.search(rb"33\.86|151\.21|latitude|<svg", b"".join(sent.values()))
    succeed("index", f"--output={out}", "--places")
    assert everything_in(out).items() >= before.items()


def test_each_video_has_subtitles_of_its_own_and_only_ours_are_removed(tmp_path):
    names = ["a/x.mp4", "a/X.mov", "b/x.mp4", f"b/{'long' * 62}.mp4", "c/d/x.mp4"]
    with filling(tmp_path) as catalogue:
        copies = [enter(catalogue, Path("/card", name), [moment(0, 1, name)]) for name in names]
    folder = tmp_path / "subtitles"
    assert sorted(text.split()[-1].decode() for text in everything_in(folder).values()) == sorted(
        names
    )
    (folder / "b/mine.srt").write_text("mine")
    with filling(tmp_path) as catalogue:
        catalogue.forget(copies[3:], [])
    assert files.names(folder / "b") == {"mine.srt", "x.captions.srt"}
    assert files.names(folder) == {"a", "b"}


def test_an_unchanged_output_is_read_once_and_not_written(out):
    def inodes():
        return {path: path.stat().st_ino for path in out.rglob("*.*") if path.suffix != ".sqlite"}

    before = inodes()
    with mock.patch.object(files, "file_digest", wraps=files.file_digest) as digest, filling(out):
        pass
    assert sorted(call.args[0] for call in digest.call_args_list) == sorted(before)
    assert len(before) == 6 and inodes() == before


@pytest.mark.parametrize(("places", "link"), [(True, "file:///E:/DCIM/a%20b.mp4"), (False, None)])
def test_a_card_on_another_windows_drive_gets_an_absolute_link(out, places, link):
    with opening.for_writing(out) as catalogue:
        catalogue.remember("places", places)
        contents = Contents(catalogue)
    footage = SimpleNamespace(online=True, path=PureWindowsPath("E:/DCIM/a b.mp4"))
    with mock.patch("os.path.relpath", ntpath.relpath):
        assert contents.link(footage, PureWindowsPath("C:/flights")) == link


def test_footage_of_format_1_may_lie_on_several_windows_drives():
    paths = ["E:/me/flights/a/1.mp4", "E:/me/flights/b/2.mp4", "F:/you/disk/3.mp4"]
    rows = [(path.encode(), *[""] * 8) for path in paths]
    connection = SimpleNamespace(execute=lambda query: rows if "files" in query else [])
    with (
        mock.patch.object(migration, "Path", PureWindowsPath),
        mock.patch("os.path.commonpath", ntpath.commonpath),
    ):
        old = migration.OldCatalogue(connection)
    names = [old.name(PureWindowsPath(path)).as_posix() for path in paths]
    assert names == ["flights/a/1.mp4", "flights/b/2.mp4", "disk/3.mp4"]


def test_a_map_is_to_scale_with_north_up():
    corner, north, east = Place(60, 179.999), Place(60.001, 179.999), Place(60, -179.999)
    drawn = draw_map([corner, north], [None, east])
    (x, y), above, beside = *drawn.line, drawn.marks[2]
    assert (above[0], beside[1]) == (x, y)
    assert y - above[1] == pytest.approx(beside[0] - x, abs=0.2)  # Both are 111 metres away.
    assert (drawn.ruler_label, drawn.ruler) == (
        "20 m",
        pytest.approx((beside[0] - x) * 20 / 111.2, 0.01),
    )
    assert draw_map([], [None]) is None
