"""Captions, and the text formats that they are written in."""

import csv
import html
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import srt
import webvtt

from capera_jax.errors import UNPRINTABLE, printable


@dataclass(frozen=True)
class Caption:
    """What a model says of a file between two times, in seconds."""

    file: str
    start: float
    end: float
    caption: str
    logprob: float  # The mean for a token.
    # At the middle of the span, where that is known. They are attributes but not fields, since
    # programs count on `asdict` and `astuple` giving the five above.
    latitude: InitVar[float | None] = None
    longitude: InitVar[float | None] = None

    def __post_init__(self, latitude: float | None, longitude: float | None) -> None:
        if latitude is not None:
            vars(self).update(latitude=latitude, longitude=longitude)


Row = dict[str, Any]
PLACE = ("latitude", "longitude")


def placed(caption: Caption, place: tuple[float, float] | None) -> Caption:
    latitude, longitude = place or (None, None)
    return replace(caption, latitude=latitude, longitude=longitude)


def clock(seconds: float) -> str:
    """As 01:02:05.250."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"


def _text(caption: Caption, number: int) -> str:
    start, end = (clock(time)[:-2] for time in (caption.start, caption.end))  # To a tenth.
    span = f" [{start} - {end}]" if caption.end else ""
    return printable(f"{caption.file}{span}: {caption.caption}") + "\n"


def as_json(value: Any) -> str:
    """On one line, and safe for a terminal."""
    text = json.dumps(value, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _jsonl(caption: Caption, number: int) -> str:
    return f"{as_json(vars(caption))}\n"


def _json(caption: Caption, number: int) -> str:
    return f"{'[' if number == 1 else ','}\n{as_json(vars(caption))}"


def _csv(caption: Caption, number: int, more: Sequence[str] = ()) -> str:
    table = as_csv([vars(caption) | {name: getattr(caption, name) for name in more}])
    return table if number == 1 else table.partition("\n")[2]


def not_a_formula(text: str) -> str:
    """Spreadsheets run a cell that starts with one of these."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def inert(text: str, *markups: str) -> str:
    """For where there are no escapes. A word joiner shows as nothing, and breaks markup."""
    line = printable(text)
    for markup in markups:
        line = line.replace(markup, f"{markup}\N{WORD JOINER}")
    return line


def _srt(caption: Caption, number: int) -> str:
    line = inert(caption.caption, "<", "{", "--")
    start, end = (timedelta(milliseconds=round(t * 1000)) for t in (caption.start, caption.end))
    return srt.Subtitle(number, start, end, line).to_srt()


def _vtt(caption: Caption, number: int) -> str:
    line = html.escape(printable(caption.caption), quote=False)
    cue = webvtt.Caption(clock(caption.start), clock(caption.end), line)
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
    """A piece of text for each caption, as it comes. No captions give nothing.

    A table's heading comes first, so it must be told whether any caption will have a place.
    """
    write = partial(_csv, more=PLACE) if format == "csv" and places else FORMATS[format]
    number = 0
    for number, caption in enumerate(captions, 1):
        yield write(caption, number)
    if number and format == "json":
        yield "\n]\n"


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Under all the keys that any row has. Text stays text in a spreadsheet."""

    def cell(value: Any) -> Any:
        return not_a_formula(printable(value)) if isinstance(value, str) else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
