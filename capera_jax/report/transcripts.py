"""Captions, and the text formats that they are written in."""

import html
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Caption:
    """What a model says of a file between two times, in seconds."""

    file: str
    start: float
    end: float
    caption: str
    logprob: float  # The mean for a token.


def clock(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def text(caption: Caption, number: int) -> str:
    span = f" [{clock(caption.start)[:-2]} - {clock(caption.end)[:-2]}]" if caption.end else ""
    return f"{caption.file}{span}: {caption.caption}\n"


def jsonl(caption: Caption, number: int) -> str:
    return json.dumps(asdict(caption), ensure_ascii=False) + "\n"


def srt(caption: Caption, number: int) -> str:
    # SubRip has no escapes. A word joiner, which shows as nothing, keeps tags and arrows inert.
    line = caption.caption
    for markup in ("<", "{", "--"):
        line = line.replace(markup, f"{markup}\N{WORD JOINER}")
    return f"{number}\n{clock(caption.start, ',')} --> {clock(caption.end, ',')}\n{line}\n\n"


def vtt(caption: Caption, number: int) -> str:
    header = "WEBVTT\n\n" if number == 1 else ""
    line = html.escape(caption.caption, quote=False)
    return f"{header}{clock(caption.start)} --> {clock(caption.end)}\n{line}\n\n"


# Each turns a caption and its number, counted from 1, into text.
FORMATS: dict[str, Callable[[Caption, int], str]] = {
    "text": text,
    "jsonl": jsonl,
    "srt": srt,
    "vtt": vtt,
}
SUBTITLES = ("srt", "vtt")
