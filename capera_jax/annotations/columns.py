"""Decides what each column of a metadata file means, under the names that people give them."""

import contextlib
import functools
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capera_jax.annotations import spreadsheets
from capera_jax.annotations.splits import SPLIT_NAMES, has_held_out_split
from capera_jax.errors import InputError, first_few

log = logging.getLogger(__name__)

Fields = Mapping[str, Any]  # One row, keyed by normalised heading. A blank field is None.

_NAME = re.compile(r"filename|(video_|image_)?file_name")
_CAPTION = re.compile(r"(captions?|text)(_?\d+)?")
_LABEL = re.compile(r"label")

# Each of these is used only in a file that lacks the standard name.
_OTHER_NAME = re.compile(r"path|(file|video|image|clip)(_?(name|path|file))?")
_OTHER_CAPTION = re.compile(r"(sentences?|descriptions?)(_?\d+)?")
_OTHER_SPLIT = re.compile(r"(data_?)?(sub_?set|set|split|partition|phase|fold)(_?name)?")
_OTHER_LABEL = re.compile(r"labels|(class|category|label)(_?(name|label))?|classes|categories")
_UNIT = r"(_?time)?(_?(s|secs?|seconds))?"
_OTHER_START = re.compile(rf"((t|time|clip|event|segment)_?)?(start|begin|onset|from){_UNIT}")
_OTHER_END = re.compile(rf"((t|time|clip|event|segment)_?)?(end|stop|finish|to){_UNIT}")
_LENGTH = re.compile(rf"(duration|length){_UNIT}")
_SPAN = re.compile(r"(time_?stamp|segment|span|interval)s?")
_SAMPLED_VALUES = 1000  # This many of a column's values show what it holds.
_MAX_SECONDS = 10**6  # A greater number is a date, and not a time within a video.


@functools.lru_cache
def normalise_heading(heading: str) -> str:
    """Returns one key for "File Name" and "file-name", or for "Start" and "Start (s)"."""
    heading = re.sub(r"[(\[](s|secs?|seconds)[)\]]", "", heading.lower())
    return "_".join(re.findall(r"[^\W_]+", heading))


def is_standard(key: str) -> bool:
    """Returns whether the key is a documented name, and not one of the alternatives."""
    return key in ("split", "start", "end") or any(_matching([key], _NAME, _CAPTION))


def has_name_and_caption(headings: Iterable[str]) -> bool:
    """Returns whether these headings include a file's name and a caption."""
    keys = list(map(normalise_heading, headings))
    return bool(_matching(keys, _NAME, _OTHER_NAME) and _matching(keys, _CAPTION, _OTHER_CAPTION))


@dataclass(frozen=True)
class Columns:
    """The key of the column that gives each thing, or "" if no column does."""

    names: list[str]
    captions: list[str]
    split: str = ""
    start: str = ""
    end: str = ""
    length: str = ""  # It stands in for `end`.
    span: str = ""  # It holds both a start and an end.
    label: str = ""
    implied_split: str = ""  # It has some other heading, but holds the names of splits.
    unused_times: "Columns | None" = None  # They may say where each clip was cut from.


def choose_columns(rows: Sequence[Fields], path: Path) -> Columns:
    """Chooses columns by their names and values, and logs the renamed and the unused ones."""
    table = _Table(rows)
    names = _matching(table.keys, _NAME) or [table.find(_OTHER_NAME, _is_text)]
    captions = _matching(table.keys, _CAPTION, _OTHER_CAPTION)
    split = "split" if table.values("split") else table.find(_OTHER_SPLIT, _names_a_split)
    times, unused_times = _time_columns(table), None
    if times and not _are_events(table, names, times):
        times, unused_times = {}, Columns(names, captions, **times)
    roles: dict[str, Any] = {"split": split, **times}
    implied_split = "" if split else next(filter(table.holds_splits, table.keys), "")
    others = [key for key in table.keys if key != implied_split]
    roles["label"] = next(iter(_matching(others, _LABEL, _OTHER_LABEL)), "")
    uses = roles | {"split": split or implied_split}

    if renamed := [f"{key} as {role}" for role, key in uses.items() if key not in ("", role)]:
        log.info("%s: using %s.", path, ", ".join(renamed))
    used = {*names, *captions, *uses.values(), "split"}
    if unused := [key for key in table.keys if key not in used]:
        log.warning(
            "%s: these columns are not used: %s. If one gives the split, the class, or the seconds "
            "at which an event starts or ends within its file, call it split, label, start or end.",
            path,
            first_few(unused, len(unused)),
        )
    return Columns(names, captions, **roles, implied_split=implied_split, unused_times=unused_times)


class _Table:
    def __init__(self, rows: Sequence[Fields]) -> None:
        self.rows, self.keys = rows, list(dict.fromkeys(key for row in rows for key in row))

    def values(self, key: str) -> list[Any]:
        return [row[key] for row in self.rows if row.get(key) is not None]

    def find(self, pattern: re.Pattern[str], fits: Callable[[Any], bool]) -> str:
        """Returns the first matching key most of whose values fit, or "" if there is none."""
        for key in _matching(self.keys, pattern):
            values = self.values(key)[:_SAMPLED_VALUES]
            if 2 * sum(map(fits, values)) > len(values):
                return key
        return ""

    def holds_splits(self, key: str) -> bool:
        """Returns whether most of the values name splits, including train and one more."""
        values = self.values(key)
        splits = [SPLIT_NAMES[str(value).lower()] for value in values if _names_a_split(value)]
        return 2 * len(splits) > len(values) and has_held_out_split(splits)

    def count_distinct(self, keys: Sequence[str]) -> int:
        return len({str([row.get(key) for key in keys]) for row in self.rows})


def _time_columns(table: _Table) -> dict[str, Any]:
    has_standard = "start" in table.keys or "end" in table.keys
    if not has_standard and (span := table.find(_SPAN, _is_spans)):
        return {"span": span}
    start = "start" if "start" in table.keys else table.find(_OTHER_START, _is_time)
    end = "end" if "end" in table.keys else table.find(_OTHER_END, _is_time)
    times = {"start": start, "end": end}
    if not end and (length := table.find(_LENGTH, _is_time)):
        start = start or table.find(_SPAN, _is_time)
        times = {"start": start, "length": length} if start else {}
    return times


def _are_events(table: _Table, names: Sequence[str], times: Mapping[str, str]) -> bool:
    """Returns False for one span a file, which may say where the clip was cut from."""
    if "start" in table.keys or "end" in table.keys or "span" in times:
        return True
    return table.count_distinct([*names, *times.values()]) > table.count_distinct(names)


def _matching(keys: Sequence[str], *patterns: re.Pattern[str]) -> list[str]:
    """Returns the keys that match the first pattern which any key matches."""
    found = (list(filter(pattern.fullmatch, keys)) for pattern in patterns)
    return next(filter(None, found), [])


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _names_a_split(value: Any) -> bool:
    return str(value).lower() in SPLIT_NAMES


def _seconds(value: Any) -> float:
    """Returns the time in either locale, which is not yet known, or NaN if it is no time."""
    for decimal_comma in (False, True):
        with contextlib.suppress(InputError):
            return spreadsheets.seconds(value, decimal_comma, "")
    return math.nan


def _is_time(value: Any) -> bool:
    return 0 <= _seconds(value) < _MAX_SECONDS


def _is_spans(value: Any) -> bool:
    spans = spreadsheets.as_spans(value)
    return bool(spans) and not any(_seconds(start) > _seconds(end) for start, end in spans)
