"""What the columns of a metadata file mean, under the names that people give them."""

import functools
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from capera_jax.annotations.spreadsheets import as_spans
from capera_jax.errors import some

log = logging.getLogger(__name__)

Fields = Mapping[str, Any]  # One row, by `key_of` each heading. A blank field is None.

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_NAME = re.compile(r"filename|(video_|image_)?file_name")
_CAPTION = re.compile(r"(captions?|text)(_?\d+)?")

# Each of these is used only in a file that lacks the proper name.
_OTHER_NAME = re.compile(r"path|(file|video|image|clip)(_?(name|path|file))?")
_OTHER_CAPTION = re.compile(r"(sentences?|descriptions?)(_?\d+)?")
_OTHER_SPLIT = re.compile(r"(data_?)?(sub_?set|set|split|partition|phase|fold)(_?name)?")
_UNIT = r"(_?time)?(_?(s|secs?|seconds))?"
_OTHER_START = re.compile(rf"((t|time|clip|event|segment)_?)?(start|begin|onset|from){_UNIT}")
_OTHER_END = re.compile(rf"((t|time|clip|event|segment)_?)?(end|stop|finish|to){_UNIT}")
_LENGTH = re.compile(rf"(duration|length){_UNIT}")
_SPAN = re.compile(r"(time_?stamp|segment|span|interval|time|time_?range)s?")


@functools.lru_cache
def key_of(heading: str) -> str:
    """One spelling for "File Name", "file-name", "fileName" and "Start (s)"."""
    heading = re.sub(r"[(\[](s|secs?|seconds)[)\]]", "", heading.lower())
    return "_".join(re.findall(r"[^\W_]+", heading))


def is_proper(key: str) -> bool:
    return key in ("split", "start", "end") or any(_matching([key], _NAME, _CAPTION))


def describe_a_file(headings: Iterable[str]) -> bool:
    """Whether these columns or keys include a file's name and a caption."""
    keys = list(map(key_of, headings))
    return bool(_matching(keys, _NAME, _OTHER_NAME) and _matching(keys, _CAPTION, _OTHER_CAPTION))


@dataclass(frozen=True)
class Columns:
    """The keys that give each thing, or "" where none does."""

    names: list[str]
    captions: list[str]
    split: str
    start: str
    end: str
    length: str  # In the place of an end.
    span: str  # A start and an end in one.

    @classmethod
    def of(cls, rows: Sequence[Fields], path: Path) -> Self:
        """Chooses among the keys by their names and their values, and names the rest."""
        keys = list(dict.fromkeys(key for row in rows for key in row))

        def first(pattern: re.Pattern[str], fits: Callable[[Any], object] = lambda _: True) -> str:
            fitting = (k for k in _matching(keys, pattern) if any(fits(row.get(k)) for row in rows))
            return next(fitting, "")

        names = _matching(keys, _NAME) or [first(_OTHER_NAME, lambda v: isinstance(v, str))]
        split = "split" if "split" in keys else first(_OTHER_SPLIT, _names_a_split)
        start, end = (key if key in keys else "" for key in ("start", "end"))
        span = "" if start or end else first(_SPAN, as_spans)
        other_start, other_end = first(_OTHER_START), first(_OTHER_END)
        if not span and (start or end or _varies_within_a_file(rows, names, other_start)):
            start, end = start or other_start, end or other_end
        length = first(_LENGTH) if start and not end else ""
        captions = _matching(keys, _CAPTION, _OTHER_CAPTION)

        used = {*names, *captions, split, start, end, length, span}
        if unused := [key for key in keys if key not in used]:
            log.warning(
                "%s: these columns are not used: %s. If one gives the split, or the seconds at "
                "which an event starts or ends within its file, call it split, start or end.",
                path,
                some(unused, len(unused)),
            )
        return cls(names, captions, split, start, end, length, span)


def _matching(keys: Sequence[str], *patterns: re.Pattern[str]) -> list[str]:
    """The keys that fit the first pattern which any of them fits."""
    found = (list(filter(pattern.fullmatch, keys)) for pattern in patterns)
    return next(filter(None, found), [])


def _names_a_split(value: Any) -> bool:
    return str(value).lower() in SPLIT_NAMES


def _varies_within_a_file(rows: Sequence[Fields], names: Sequence[str], key: str) -> bool:
    """With one `start_time` for each file, it may be where a clip was cut from a longer video."""
    files = [str([row.get(name) for name in names]) for row in rows]
    values = [str(row.get(key)) for row in rows]
    return len(set(zip(files, values, strict=True))) > len(set(files))
