import csv
import io
import json
import re

import pytest
import srt
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.errors import MediaError
from capera_jax.inference.captions import Caption, merge_repeats
from capera_jax.inference.transcripts import FORMATS, transcript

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
