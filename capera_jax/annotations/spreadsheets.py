"""Tables of media files, as spreadsheets save them and as people type them."""

import ast
import csv
import io
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from capera_jax.errors import InputError

_SEPARATORS = ",;\t|"
_MEDIA = r"\.(?i:mp4|m4v|mov|avi|mkv|webm|m?ts|jpe?g|png|tiff?|webp)"
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


def table_rows(
    text: str, path: Path, is_header: Callable[[Sequence[str]], bool]
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each row's line, and its cells beside their headings. Nothing, if there is no header."""
    lines = text.split("\n")
    for first, separator in itertools.product(range(len(lines)), _SEPARATORS):
        if is_header(header := _loose_cells(lines[first], separator)):
            break
    else:
        return
    for line, title in enumerate(lines[:first], 1):
        if not _is_comment(title) and _holds_a_row(title, separator):
            where = f"{path}, line {line}"
            raise InputError(f"{where}: this row is above the header. Move line {first + 1} up.")
    for line, cells in _cells(lines, first, separator, path):
        if is_header(cells):  # Again, where files were joined or pages printed.
            header = cells
        elif any(cells):
            yield line, _under_headings(cells, header, separator, f"{path}, line {line}")


def listed(cell: str, where: str) -> Any:
    """The list in a cell, as JSON, Python or NumPy prints one; or else the cell."""
    if not re.fullmatch(r"""(?s)\[\s*(['"].*['"][\s,]*)?\]""", cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, so Python would read the whole list as one string.
    if re.fullmatch(rf"\[\s*(?:(?:{_STRING})[\s,]*)*\]", cell):
        try:
            with warnings.catch_warnings(action="ignore"):
                return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
        except (SyntaxError, ValueError):
            pass
    raise InputError(f"{where}: cannot read the list {cell[:40]!r}. Give each caption a row.")


def _loose_cells(line: str, separator: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def _holds_a_row(text: str, separator: str) -> bool:
    """Whether a file's name stands in a cell of its own, beside another."""
    cells = list(filter(None, _loose_cells(text, separator)))
    return len(cells) > 1 and any(re.search(f"{_MEDIA}$", cell) for cell in cells)


def _cells(
    lines: list[str], first: int, separator: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    # Columns lined up by hand have spaces after a closing quote, which `csv` refuses.
    padded = rf'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?'
    text = re.sub(padded, r"\1", "\n".join(lines[first:]), flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = first + reader.line_num + 1
        try:
            cells = next(reader, None)
            # Two stray quotes would make one cell of all the rows between them.
            inner = (part for cell in cells or () for part in cell.split("\n")[1:])
            if any(_holds_a_row(part, separator) for part in inner):
                raise csv.Error
        except csv.Error:
            raise InputError(
                f"{path}, line {line}: a cell opens with a quote but does not close with one. "
                'Put the whole cell in quotes, and write each quote inside it as "".'
            ) from None
        if cells is None:
            return
        if not _is_comment(lines[line - 1]):
            yield line, [cell.strip() for cell in cells]


def _under_headings(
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
