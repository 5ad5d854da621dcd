"""Text and JSON, in whichever encoding an editor saved them."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from capera_jax.errors import InputError

log = logging.getLogger(__name__)

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")  # .xlsx and .ods, .xls, Parquet.


def read_text(path: Path) -> str:
    """The file's text, with Unix newlines."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or an archive, not text. Save it as CSV or JSON.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        # Text in another script, or UTF-8 with a stray byte, would be misread as Windows-1252.
        if not content.decode(errors="ignore").isascii() or _NOT_WESTERN.search(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
        log.warning("%s is not UTF-8, so it is read as Windows-1252.", path)
        text = content.decode("cp1252")
    # Files joined end to end have a byte order mark in the middle, and DOS marks a file's end.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").removesuffix("\x1a")


def read_json(path: Path) -> Any:
    try:
        return _DECODER.decode(read_text(path))
    except (ValueError, RecursionError) as error:
        raise _bad_json(path, error) from None


def json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each value and its line, be they one a line, indented or in a list."""
    line, previous, position = 1, 0, 0
    while match := _VALUE_START.search(text, position):
        line, previous = line + text.count("\n", previous, match.start()), match.start()
        try:
            value, position = _DECODER.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            raise _bad_json(path, error, line) from None
        yield line, value


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} occurs twice")
        fields[key] = value
    return fields


def _bad_json(path: Path, error: Exception, line: int | None = None) -> InputError:
    cause = str(error)
    if isinstance(error, json.JSONDecodeError):
        line, found = line or error.lineno, error.doc[error.pos :][:20]
        cause = f"{error.msg}, but found {repr(found) if found else 'the end of the file'}"
    where = f"{path}, line {line}" if line else f"{path}"
    return InputError(f"{where}: not valid JSON: {cause}.")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
_VALUE_START = re.compile(r"[^\s,\[\]]")
# A run of bytes outside ASCII, or one that Windows-1252 leaves undefined.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]")
