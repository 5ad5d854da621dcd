"""Captions, and the text formats that they are written in."""

import html
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta

import srt
import webvtt


@dataclass(frozen=True)
class Caption:
    """What a model says of a file between two times, in seconds."""

    file: str
    start: float
    end: float
    caption: str
    logprob: float  # The mean for a token.


def clock(seconds: float) -> str:
    """As 01:02:05.250."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"


def _text(caption: Caption, number: int) -> str:
    start, end = (clock(time)[:-2] for time in (caption.start, caption.end))  # To a tenth.
    span = f" [{start} - {end}]" if caption.end else ""
    return f"{caption.file}{span}: {caption.caption}\n"


def _jsonl(caption: Caption, number: int) -> str:
    return json.dumps(asdict(caption), ensure_ascii=False) + "\n"


def _srt(caption: Caption, number: int) -> str:
    # SubRip has no escapes. A word joiner, which shows as nothing, keeps tags and arrows inert.
    line = caption.caption
    for markup in ("<", "{", "--"):
        line = line.replace(markup, f"{markup}\N{WORD JOINER}")
    start, end = (timedelta(milliseconds=round(t * 1000)) for t in (caption.start, caption.end))
    return srt.Subtitle(number, start, end, line).to_srt()


def _vtt(caption: Caption, number: int) -> str:
    line = html.escape(caption.caption, quote=False)
    cue = webvtt.Caption(clock(caption.start), clock(caption.end), line)
    file = webvtt.WebVTT(captions=[cue]).content + "\n"
    return file if number == 1 else file.removeprefix("WEBVTT\n\n")


# Each turns a caption and its number, counted from 1, into text.
FORMATS: dict[str, Callable[[Caption, int], str]] = {
    "text": _text,
    "jsonl": _jsonl,
    "srt": _srt,
    "vtt": _vtt,
}
SUBTITLES = ("srt", "vtt")
