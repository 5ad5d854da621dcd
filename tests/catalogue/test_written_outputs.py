"""Tests that corrected captions, notes and marks reach the table, the maps and the subtitles."""

import html
from pathlib import Path
from xml.etree import ElementTree

import pytest
import srt

from capera_jax.catalogue.records import Correction, Method
from tests.support.cards import features, table
from tests.support.catalogues import AWKWARD, enter, filling, moment

KML = "{http://www.opengis.net/kml/2.2}"
NOTE = "\n".join([*AWKWARD, "", "the end"])
CAPTION = "Smoke, <b>not</b> fog.\n\n2\n00:00:09,000 --> 00:00:10,000"


@pytest.fixture
def out(tmp_path):
    moments = [moment(n, n + 1, "Fog.", place=(52, 4)) for n in range(3)]
    with filling(tmp_path) as catalogue:
        digest = enter(catalogue, Path("/card/a.mp4"), moments).digest
        catalogue.correct(digest, Correction(0, 1, CAPTION, NOTE, "confirmed"))
        catalogue.correct(digest, Correction(1, 2, note="a\r\nb\x1b[0m", mark="rejected"))
    return tmp_path


def test_the_table_ends_with_what_was_written_and_keeps_its_line_breaks(out):
    rows = table(out)
    assert list(rows[0])[-4:] == ["online", "corrected", "note", "mark"]
    assert [(row["caption"], row["corrected"], row["note"], row["mark"]) for row in rows] == [
        (CAPTION, "True", f"'{NOTE}", "confirmed"),  # The note begins as a formula does.
        ("Fog.", "False", "a\nb\\x1b[0m", "rejected"),
        ("Fog.", "False", "", ""),
    ]


def test_the_geojson_has_what_was_written_only_where_it_is_set(out):
    names = {"corrected", "note", "mark"}
    points = [point["properties"] for point in features(out, "Point")]
    assert [{name: point[name] for name in names & point.keys()} for point in points] == [
        {"corrected": True, "note": NOTE, "mark": "confirmed"},
        {"note": "a\r\nb\x1b[0m", "mark": "rejected"},
        {},
    ]


def test_the_kml_has_what_was_written_as_data_and_as_text_in_the_balloon(out):
    first, _, last = ElementTree.parse(out / "captions.kml").findall(f".//{KML}Placemark")
    data = {one.get("name"): one.findtext(f"{KML}value") for one in first.iter(f"{KML}Data")}
    assert (data["corrected"], data["note"], data["mark"]) == ("True", NOTE, "confirmed")
    assert not {one.get("name") for one in last.iter(f"{KML}Data")} & {"corrected", "note", "mark"}
    lines = first.findtext(f"{KML}description").split("<br>")
    assert "<" not in "".join(lines)
    assert list(map(html.unescape, lines)) == [
        "a.mp4, 0:00 to 0:01",
        "confirmed",
        *NOTE.split("\n"),
    ]


def test_a_corrected_caption_is_one_cue_of_the_subtitles(out):
    cues = srt.parse((out / "subtitles/a.captions.srt").read_text("utf-8"))
    texts = [cue.content.replace("\N{WORD JOINER}", "") for cue in cues]
    assert texts == [CAPTION.replace("\n", " "), "Fog.", "Fog."]


def test_footage_without_captions_has_subtitles_while_a_person_has_written_one(tmp_path):
    def write(**written):
        with filling(tmp_path) as catalogue:
            catalogue.correct(digest, Correction(1, 2, **written))
        return [path.read_text() for path in tmp_path.rglob("*.srt")]

    moments = [moment(n, n + 1) for n in range(3)]
    with filling(tmp_path) as catalogue:
        digest = enter(catalogue, Path("/card/a.mp4"), moments).digest
        catalogue.add_analysis(digest, 3, Method("events"), [one.event for one in moments], {})
    assert write(note="Look again.") == []
    assert write(caption="Our barn.") == ["1\n00:00:01,000 --> 00:00:02,000\nOur barn.\n\n"]
    assert write(caption="") == []
