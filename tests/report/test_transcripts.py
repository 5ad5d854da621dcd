import json

import pytest

from capera_jax.errors import MediaError
from capera_jax.report.transcripts import FORMATS, Caption
from capera_jax.runs.captioner import merge_repeats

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
    srt, vtt = ("".join(map(FORMATS[name], captions, (1, 2))) for name in ("srt", "vtt"))
    assert srt == (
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
