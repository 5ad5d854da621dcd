"""Reads the classes in a metadata file's label column.

No label is ever refused: a file that an earlier run was trained on may have any such column.
"""

import contextlib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capera_jax.annotations import spreadsheets, values
from capera_jax.errors import InputError, first_few, printable

log = logging.getLogger(__name__)


def parse_labels(cell: Any) -> list[str]:
    """Returns the classes in a cell, which holds none, one or a list of them."""
    names = (_class_name(member) for member in _members(cell) if member is not None)
    return list(filter(None, names))


def _members(cell: Any) -> list[Any]:
    if isinstance(cell, str) and re.fullmatch(r"\[[\d\s,.]+\]", cell):  # These are class numbers.
        cell = re.findall(r"[\d.]+", cell)
    elif isinstance(cell, str):
        with contextlib.suppress(InputError):
            cell = spreadsheets.as_list(cell, "")
    return cell if isinstance(cell, list) else [cell]


def labels_by_span(cell: Any, spans: int) -> list[list[str]]:
    """Returns the classes of each span of a row. A list as long as the spans has one for each."""
    members = _members(cell)
    if spans > 1 and len(members) == spans:
        return [parse_labels(member) for member in members]
    return [parse_labels(members)] * spans


def warn_of_spellings(labels: Iterable[str], path: Path) -> None:
    """Names the labels that differ only in case, which are probably meant as one."""
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels):
        spellings[label.casefold()].append(label)
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        message = "%s: these labels differ only in case, and are scored as different classes: %s."
        log.warning(message, path, first_few(alike))


def _class_name(value: Any) -> str:
    text = unicodedata.normalize("NFC", values.tidy(str(value)))
    # pandas writes the class 3 as 3.0 if its column has a blank.
    return printable(re.sub(r"^(\d+)\.0$", r"\1", text))
