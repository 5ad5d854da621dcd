import csv
import io
import json
import re
from dataclasses import replace

import pytest
import srt
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.errors import MediaError
from capera_jax.inference.captions import Caption, merge_repeats
from capera_jax.inference.transcripts import FORMATS, optional_columns, transcript
from capera_jax.media.motion.records import Mover
from tests.support.cards import SYDNEY, photograph

MOVER = Mover(0.5, (0.1, 0.2, 0.3, 0.4), "up")
MOVER_ROW = {"time": 0.5, "box": [0.1, 0.2, 0.3, 0.4], "direction": "up"}
CAPTION = Caption("vol 1.mp4", 59.9996, 3725.25, "a <b> & --> {\\an8} é", -0.5)


def test_each_format_keeps_text_as_text():
    assert json.loads(FORMATS["jsonl"](CAPTION, 1))["caption"] == CAPTION.caption
    assert (
        FORMATS["vtt"](CAPTION, 1)
        == "WEBVTT\n\n00:01:00.000 --> 01:02:05.250\na &lt;b&gt; &amp; --&gt; {\\an8} é\n\n"
    )
    number, times, line = FORMATS["srt"](CAPTION, 7).splitlines()[:3]
    assert (number, times) == ("7", "00:01:00,000 --> 01:02:05,250")
    assert line.replace("\N{WORD JOINER}", "") == CAPTION.caption
    assert not any(markup in line for markup in ("<b", "-->", "{\\"))


def test_cues_written_one_by_one_make_one_file():
    captions = [Caption("a.mp4", 0, 1.5, "a boat", -1), Caption("a.mp4", 1.5, 3, "WEBVTT", -1)]
    subrip, vtt = ("".join(map(FORMATS[name], captions, (1, 2))) for name in ("srt", "vtt"))
    assert subrip == (
        "1\n00:00:00,000 --> 00:00:01,500\na boat\n\n2\n00:00:01,500 --> 00:00:03,000\nWEBVTT\n\n"
    )
    assert vtt == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na boat\n\n"
        "00:00:01.500 --> 00:00:03.000\nWEBVTT\n\n"
    )


def test_only_neighbours_are_merged():
    captions = [Caption("f", i, i + 1, text, -i) for i, text in enumerate("aaba")]
    merged = [(c.start, c.end, c.caption, c.logprob) for c in merge_repeats(captions)]
    assert merged == [(0, 2, "a", -0.5), (2, 3, "b", -2), (3, 4, "a", -3)]


def test_captions_before_a_damaged_place_are_not_lost():
    def captions():
        yield from (Caption("a.mp4", start, start + 5, "a field", -1) for start in (0, 5))
        raise MediaError("a.mp4: damaged.")

    merged = merge_repeats(captions())
    assert next(merged) == Caption("a.mp4", 0, 10, "a field", -1)
    with pytest.raises(MediaError):
        next(merged)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2 boats", "@SUM(A1)", " =A1"])
def test_a_spreadsheet_takes_no_caption_or_name_for_a_formula(text):
    [row] = csv.DictReader(FORMATS["csv"](Caption(text, 0, 1, text, -0.5), 1).splitlines())
    assert (row["file"], row["caption"], row["logprob"]) == (f"'{text}", f"'{text}", "-0.5")


any_text = st.text(st.characters(exclude_categories=()), min_size=1).filter(
    lambda text: not re.search("[\ud800-\udbff]", text)  # No file's name decodes to these.
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(any_text, any_text)
def test_any_name_and_caption_keep_to_their_row_in_every_format(name, text):
    captions = [Caption(name, 0, 1, f"a {text}", -1)] * 2
    written = {format: "".join(transcript(captions, format)) for format in FORMATS}
    for content in written.values():
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", content.replace("\r\n", "\n"))
        assert content.encode()
    assert len(written["text"].splitlines()) == len([*srt.parse(written["srt"])]) == 2
    assert len([*csv.reader(io.StringIO(written["csv"]))]) == 3
    rows = [*map(json.loads, written["jsonl"].splitlines())]
    assert rows == json.loads(written["json"])
    assert [Caption(**row) for row in rows] == captions and "latitude" not in rows[0]


def test_a_row_has_a_place_only_where_it_is_known():
    plain, located = Caption("a", 0, 1, "b", -1), Caption("a", 0, 1, "b", -1, 0.0, 4.0)
    first, second = map(json.loads, transcript([plain, located], "jsonl"))
    assert list(first) == ["file", "start", "end", "caption", "logprob"]
    assert second == first | {"latitude": 0.0, "longitude": 4.0}


def test_a_videos_row_has_its_motion_even_if_there_is_none():
    photo = Caption("a", 0, 1, "b", -1)
    rows = [photo, replace(photo, movers=()), replace(photo, camera="left", movers=(MOVER,))]
    first, second, third = map(json.loads, transcript(rows, "jsonl"))
    assert second == first | {"camera": None, "movers": []} and "camera" not in first
    assert third == first | {"camera": "left", "movers": [MOVER_ROW]}


def test_a_table_stays_aligned_whichever_fields_each_row_has(tmp_path):
    plain, paths = Caption("a", 0, 0, "b", -1), [photograph(tmp_path / "a.jpg", **SYDNEY)]
    assert optional_columns(paths, has_prompt=False) == ("latitude", "longitude")
    rows = [
        plain,
        replace(plain, latitude=1.5, longitude=2.5, speed=3.0, movers=(MOVER,)),
        replace(plain, prompt="=Any?", probability=0.25),
    ]
    columns = optional_columns([*paths, tmp_path / "b.mp4"], has_prompt=True)
    table = csv.DictReader(io.StringIO("".join(transcript(rows, "csv", columns))))
    first, second, third = ({k: v for k, v in row.items() if v != ""} for row in table)
    assert ",".join(table.fieldnames[:7]) == "file,start,end,caption,logprob,latitude,longitude"
    assert json.loads(second.pop("movers")) == [MOVER_ROW]
    assert second == first | {"latitude": "1.5", "longitude": "2.5", "speed": "3.0"}
    assert third == first | {"prompt": "'=Any?", "probability": "0.25"}


def test_text_and_subtitles_show_which_question_is_answered():
    answer = Caption("a.jpg", 0, 1, "Yes.", -1, prompt="Is <i> there?", probability=0.934)
    assert FORMATS["text"](answer, 1).endswith(": Is <i> there? Yes. (probability of yes 0.93)\n")
    assert "\nIs &lt;i&gt; there? Yes.\n" in FORMATS["vtt"](answer, 1)
    assert "\nIs <\N{WORD JOINER}i> there? Yes.\n" in FORMATS["srt"](answer, 1)


def test_each_questions_answers_are_merged_apart_and_come_in_order_of_time():
    rows = [
        Caption("f", i, i + 1, texts[i], -1, prompt=prompt, probability=i / 4)
        for i in range(3)
        for prompt, texts in (("Smoke?", "nnn"), ("Fire?", "nyy"))
    ]
    merged = [(c.prompt, c.start, c.end, c.probability) for c in merge_repeats(rows)]
    assert merged == [("Smoke?", 0, 3, 0.25), ("Fire?", 0, 1, 0), ("Fire?", 1, 3, 0.375)]


def test_merged_windows_keep_their_movers_and_a_camera_only_if_it_holds_for_all():
    windows = [("a", "left", ()), ("a", "up", (MOVER,)), ("b", "up", ()), ("b", "up", ())]
    rows = [Caption("f", 0, 1, text, -1, camera=way, movers=some) for text, way, some in windows]
    assert [(c.camera, c.movers) for c in merge_repeats(rows)] == [(None, (MOVER,)), ("up", ())]
