"""Writes captions as text, JSON, CSV or subtitles."""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any

import srt
import webvtt

from capera_jax.errors import printable
from capera_jax.inference.captions import Caption
from capera_jax.text.formats import as_csv, as_json, timestamp, without_markup

Row = dict[str, Any]
PLACE = ("latitude", "longitude")


def as_row(caption: Caption) -> Row:
    """Returns a caption's fields, without a place that is unknown."""
    return {name: value for name, value in asdict(caption).items() if value is not None}


def _text(caption: Caption, number: int) -> str:
    start, end = (timestamp(round(time, 1))[:-2] for time in (caption.start, caption.end))
    span = f" [{start} - {end}]" if caption.end else ""
    return printable(f"{caption.file}{span}: {caption.caption}") + "\n"


def _jsonl(caption: Caption, number: int) -> str:
    return f"{as_json(as_row(caption))}\n"


def _json(caption: Caption, number: int) -> str:
    return f"{'[' if number == 1 else ','}\n{as_json(as_row(caption))}"


def _csv(caption: Caption, number: int, more: Sequence[str] = ()) -> str:
    table = as_csv([as_row(caption) | {name: getattr(caption, name) for name in more}])
    return table if number == 1 else table.partition("\n")[2]


def _srt(caption: Caption, number: int) -> str:
    line = without_markup(caption.caption, "<", "{", "--")
    start, end = (timedelta(milliseconds=round(t * 1000)) for t in (caption.start, caption.end))
    return srt.Subtitle(number, start, end, line).to_srt()


def _vtt(caption: Caption, number: int) -> str:
    line = html.escape(printable(caption.caption), quote=False)
    cue = webvtt.Caption(timestamp(caption.start), timestamp(caption.end), line)
    file = webvtt.WebVTT(captions=[cue]).content + "\n"
    return file if number == 1 else file.removeprefix("WEBVTT\n\n")


# Each turns a caption and its number, counted from 1, into text.
FORMATS: dict[str, Callable[[Caption, int], str]] = {
    "text": _text,
    "jsonl": _jsonl,
    "srt": _srt,
    "vtt": _vtt,
    "csv": _csv,
    "json": _json,
}
SUBTITLES = ("srt", "vtt")


def transcript(captions: Iterable[Caption], format: str, places: bool = False) -> Iterator[str]:
    """Yields a piece of text for each caption as it comes, and nothing if there is none.

    A table's heading comes first, so it must be told whether any caption will have a place.
    """
    write = partial(_csv, more=PLACE) if format == "csv" and places else FORMATS[format]
    number = 0
    for number, caption in enumerate(captions, 1):
        yield write(caption, number)
    if number and format == "json":
        yield "\n]\n"
