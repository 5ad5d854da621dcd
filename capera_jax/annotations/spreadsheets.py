"""Parses tables of media files, as spreadsheets save them and as people type them."""

import ast
import csv
import io
import itertools
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from capera_jax.annotations import values
from capera_jax.errors import InputError

_SEPARATORS = ",;\t|"
_MEDIA_SUFFIX = r"\.(?i:mp4|m4v|mov|avi|mkv|webm|m?ts|jpe?g|png|tiff?|webp|heic|np[yz])"
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# The comma cannot separate thousands in 1.234,5 or 0:01,5; in 0,250 or 1234,567; or in 1,5.
_DECIMAL_COMMA = re.compile(r"(.*[.:]\d+|0|\d{4,}),\d+|[\d\s]+,(\d\d?|\d{4,})")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_TIME = r"""['"]?(\d[\d.:,]*?)\s?s?['"]?"""
_BRACKETED_SPAN = re.compile(rf"[\[(]\s*{_TIME}(?:\s*;\s*|,?\s+|,){_TIME}\s*[\])]")
_RANGE = re.compile(rf"{_TIME}\s*(?:-->|-|\N{{EN DASH}}|to)\s*{_TIME}")


def table_rows(
    text: str, path: Path, is_header: Callable[[Sequence[str]], bool]
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Yields each row's line number and its (heading, cell) pairs, if there is a header."""
    if not (found := find_header(text, is_header)):
        return
    lines, (first, separator) = text.split("\n"), found
    header = _split_line(lines[first], separator)
    for line, title in enumerate(lines[:first], 1):
        if not _is_comment(title) and _holds_a_row(title, separator):
            where = f"{path}, line {line}"
            raise InputError(f"{where}: this row is above the header. Move line {first + 1} up.")
    for line, cells in _cells(lines, first, separator, path):
        if is_header(cells):  # The header repeats where files were joined or pages printed.
            header = cells
        elif any(cells):
            yield line, _pair_with_headings(cells, header, separator, f"{path}, line {line}")


def find_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[int, str] | None:
    """Returns the index of the first line that is a header, and the table's separator."""
    # The separator is the one that makes a header of some line. A sniffer, which counts
    # characters, takes the commas of captions and of numbers for it.
    for (index, line), separator in itertools.product(enumerate(text.split("\n")), _SEPARATORS):
        if is_header(_split_line(line, separator)):
            return index, separator
    return None


def headless_rows(
    text: str, path: Path, header: list[str]
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Does what `table_rows` does, for a table with no header whose first column holds names."""
    lines = text.split("\n")
    rows = [line for line in lines if line.strip() and not _is_comment(line)]
    # A name seldom holds a separator, so the first one of a line is the table's.
    firsts = Counter(match[0] for row in rows if (match := re.search(f"[{_SEPARATORS}]", row)))
    has_tabs = all("\t" in row for row in rows)
    separator = "\t" if has_tabs or not firsts else firsts.most_common(1)[0][0]
    for line, cells in _cells(lines, 0, separator, path):
        if any(cells):
            yield line, _pair_with_headings(cells, header, separator, f"{path}, line {line}")


def as_list(cell: str, where: str) -> Any:
    """Parses a list as JSON, Python or NumPy prints one. Any other cell is returned as it is."""
    if not re.fullmatch(r"""(?s)\[\s*(['"].*['"][\s,]*)?\]""", cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, so Python would read the whole list as one string.
    if re.fullmatch(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]", cell):
        try:
            with warnings.catch_warnings(action="ignore"):
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
        except (SyntaxError, ValueError):
            pass
    raise InputError(f"{where}: cannot read the list {cell[:40]!r}. Give each caption a row.")


def as_spans(cell: Any) -> list[tuple[Any, Any]]:
    """Returns the (start, end) pairs in [0, 4], "0-4", "0:00 --> 0:04" or [[0, 4], [4, 9]]."""
    if isinstance(cell, dict):
        return [(cell["start"], cell["end"])] if {"start", "end"} <= cell.keys() else []
    if isinstance(cell, list):
        if len(cell) == 2 and not any(map(as_spans, cell)):
            return [(cell[0], cell[1])]
        members = [as_spans(member) for member in cell]
        return list(itertools.chain(*members)) if all(members) else []
    if not isinstance(cell, str):
        return []
    if match := _RANGE.fullmatch(cell):
        return [(match[1], match[2])]
    only_spans = not _BRACKETED_SPAN.sub("", cell).strip("[](), \n")
    return _BRACKETED_SPAN.findall(cell) if only_spans else []


def shows_decimal_comma(cell: Any) -> bool:
    """Returns whether this time, such as 1,5, can only be read with a decimal comma."""
    return bool(_DECIMAL_COMMA.fullmatch(str(cell)))


def seconds(cell: Any, decimal_comma: bool, where: str) -> float:
    """Parses a time in any locale. `decimal_comma` says that some time in the file has one."""
    if not isinstance(cell, str):
        return values.seconds(cell, where)
    text = re.sub(r"(?<=\d)\s*(s|secs?|seconds?)$", "", cell)
    text = re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", text)  # 1 234 and 1'234.
    ambiguous = _MAYBE_THOUSANDS.fullmatch(text)
    if ambiguous and ("," in text) != decimal_comma:
        whole, part = re.split("[.,]", text)
        raise InputError(
            f"{where}: {cell!r} may mean {whole}{part} s or {whole}.{part} s. "
            "Write times with a decimal point and no thousands separator."
        )
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):  # 1,234.5
        text = text.replace(",", "")
    elif shows_decimal_comma(text) or (ambiguous and decimal_comma):
        text = text.replace(".", "").replace(",", ".")
    return values.seconds(text, where)


def _split_line(line: str, separator: str) -> list[str]:
    """Splits a line that need not be valid CSV, such as a title with one quote."""
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def _holds_a_row(text: str, separator: str) -> bool:
    """Returns whether the line has several cells, one of which is a media file's name."""
    cells = list(filter(None, _split_line(text, separator)))
    return len(cells) > 1 and any(re.search(f"{_MEDIA_SUFFIX}$", cell) for cell in cells)


def _cells(
    lines: list[str], first: int, separator: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    # Columns lined up by hand have spaces after a closing quote, which `csv` refuses.
    padded = rf'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?'
    text = re.sub(padded, r"\1", "\n".join(lines[first:]), flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = first + 1
    try:
        for cells in reader:
            # Two stray quotes would make one cell of all the rows between them.
            later_lines = (part for cell in cells for part in cell.split("\n")[1:])
            if any(_holds_a_row(part, separator) for part in later_lines):
                raise csv.Error
            if not _is_comment(lines[line - 1]):
                yield line, [cell.strip() for cell in cells]
            line = first + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell opens with a quote but does not close with one. "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None


def _pair_with_headings(
    cells: list[str], header: list[str], separator: str, where: str
) -> list[tuple[str, str]]:
    pairs = list(itertools.zip_longest(header, cells, fillvalue=""))
    # The row numbers that pandas and R write come first, and have no heading.
    for heading, cell in itertools.dropwhile(lambda pair: not pair[0], pairs):
        if cell and not heading:
            raise InputError(
                f"{where}: {cell[:40]!r} is in a column with no heading. If a cell of this row "
                f"holds {separator!r}, put it in double quotes; if not, give the column a heading."
            )
    return [(heading, cell) for heading, cell in pairs if heading]
