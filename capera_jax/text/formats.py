"""Writes users' text into JSON, CSV and subtitles so that no program takes it for code."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from capera_jax.errors import UNPRINTABLE, printable


def timestamp(seconds: float) -> str:
    """Formats a time as 01:02:05.250."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"


def as_json(value: Any) -> str:
    """Returns JSON on one line, with escapes for the characters that a terminal would obey."""
    text = json.dumps(value, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def printable_lines(text: str) -> str:
    """Returns what `printable` does, but keeps the line breaks."""
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def on_one_line(text: str) -> str:
    """Puts a space in place of each line break."""
    return text.replace("\r\n", " ").replace("\n", " ")


def escape_formula(text: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def without_markup(text: str, *markups: str) -> str:
    """Breaks each markup string with an invisible word joiner, for formats without escapes."""
    line = printable(text)
    for markup in markups:
        line = line.replace(markup, f"{markup}\N{WORD JOINER}")
    return line


def csv_cell(value: Any, multiline: bool = False) -> Any:
    """Prepares a value for CSV. A list becomes JSON, and a formula is escaped."""
    if isinstance(value, str):
        return escape_formula(printable_lines(value) if multiline else printable(value))
    return as_json(value) if isinstance(value, list) else value


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns a CSV table with a column for every key of any row."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: csv_cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
