"""Parses ids, times and captions as people write them.

In every function, `where` names the file and the place in it, for error messages.
"""

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from numbers import Integral
from typing import Any

from capera_jax.errors import InputError

MAX_CAPTION_CHARACTERS = 10_000

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f]")  # It matches colour codes too.
_CLOCK = re.compile(r"(\d+:){1,2}[0-5]?\d(\.\d*)?")


def video_id(name: Any, where: str) -> str:
    """Returns the one spelling of an id by which predictions and references are matched.

    It is the same for 7 and "7", for either slash, and for "Fire_001 .mp4" and "Fire_001.mp4".
    """
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if not isinstance(name, str | Integral | os.PathLike):
        raise InputError(f"{where}: the id {name!r} must be a string or a whole number.")
    text = unicodedata.normalize("NFC", str(name)).strip()
    path = text.replace("\\", "/").removeprefix("./")
    return re.sub(r" (?=\.\w+$)", "", path)


def seconds(value: Any, where: str) -> float:
    """Returns the seconds in a time such as 75.5, "75.5", "1:15.5" or "0:01:15.5"."""
    if type(value) is float and math.isfinite(value):
        return value
    text = str(value).strip()
    parts = text.split(":") if _CLOCK.fullmatch(text) else [text]
    try:
        time = sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))
    except ValueError:
        time = math.nan
    if not math.isfinite(time):
        raise InputError(f"{where}: {value!r} is not a time. Write seconds, as in 75.5.")
    return time


def strings(value: Any, where: str) -> tuple[str, ...]:
    """Returns the captions in a string or a list, exactly as they are written."""
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{where}: captions must be a string or a list of strings.")
    return texts


def captions(value: Any, where: str) -> tuple[str, ...]:
    """Returns the tidied captions in a string or a list. There must be at least one."""
    if not (tidied := optional_captions(value, where)):
        raise InputError(f"{where}: the caption is empty. Write one, or remove the entry.")
    return tidied


def optional_captions(value: Any, where: str) -> tuple[str, ...]:
    """Returns the tidied captions without the blank ones, which published files have."""
    texts = strings(value, where)
    for text in texts:
        check_text(text, where)
    return tuple(filter(None, map(tidy, texts)))


def entries(value: Any, keys: set[str], where: str, example: str) -> Iterator[tuple[Any, str]]:
    """Yields each object of a list with its own `where`, and checks that it has `keys`."""
    if not isinstance(value, list):
        raise InputError(f"{where}: expected {example}.")
    for number, entry in enumerate(value, 1):
        if not (isinstance(entry, dict) and entry.keys() >= keys):
            raise InputError(f"{where}, entry {number}: expected {example}.")
        yield entry, f"{where}, entry {number}"


def tidy(text: str) -> str:
    """Returns the text on one line, with single spaces and no control characters."""
    if not text.isprintable():
        text = _CONTROL.sub(" ", text)
    return " ".join(text.split())


def check_text(text: str, where: str) -> None:
    """Refuses a text that is too long or that holds half of a surrogate pair."""
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise InputError(f"{where}: a caption is over {MAX_CAPTION_CHARACTERS:,} characters long.")
    if not text.isascii() and (half := re.search("[\ud800-\udfff]", text)):
        raise InputError(f"{where}: {half[0]!a} is half of a character. Remove it.")
