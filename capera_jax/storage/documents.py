"""Text and JSON, in whichever encoding an editor saved them."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from capera_jax.errors import InputError, first_few

log = logging.getLogger(__name__)

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")  # .xlsx and .ods, .xls, Parquet.
# Nearly any bytes decode as Windows-1252, but these are not Western text: a run outside ASCII, as
# in another script; a letter of UTF-8; a byte that Windows-1252 leaves undefined.
_GARBLED = re.compile(rb"[\x80-\xff]{3}|[\xc2-\xdf][\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]")
_VALUE_START = re.compile(r"[^\s,\[\]]")


class NotJson(InputError):
    """A file's text does not parse."""


class Document:
    """A file that is decoded and parsed once, however many readers look at it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def loaded(cls, content: Any, name: str) -> Self:
        """What a caller has parsed already, with a name for messages."""
        document = cls(Path(name))
        document.json = content
        return document

    @cached_property
    def text(self) -> str:
        """With Unix newlines."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        text = re.sub(r"\r\n?", "\n", _decode(content, self.path))
        # Files joined end to end have a byte order mark in the middle, and DOS marks a file's end.
        return text.replace("\ufeff", "").removesuffix("\x1a")

    @cached_property
    def json(self) -> Any:
        try:
            return _DECODER.decode(self.text)
        except (ValueError, RecursionError) as error:
            raise self._not_json(error) from None

    def first_of(self, key: str | None = None) -> dict[str, Any]:
        """The object that begins the file's list, or its list under a key. Empty if none does."""
        content = self.json
        if key:
            content = content.get(key) if isinstance(content, dict) else None
        first = content[0] if isinstance(content, list) and content else None
        return first if isinstance(first, dict) else {}

    def json_values(self) -> Iterator[tuple[int, Any]]:
        """Each value and its line, be they one a line, indented or in a list."""
        line, start, end = 1, 0, 0
        while match := _VALUE_START.search(self.text, end):
            line += self.text.count("\n", start, match.start())
            start = match.start()
            try:
                value, end = _DECODER.raw_decode(self.text, start)
            except (ValueError, RecursionError) as error:
                raise self._not_json(error, line) from None
            yield line, value

    def _not_json(self, error: Exception, line: int | None = None) -> NotJson:
        cause = str(error)
        if isinstance(error, json.JSONDecodeError):
            line, found = line or error.lineno, error.doc[error.pos :][:20]
            cause = f"{error.msg}, but found {repr(found) if found else 'the end of the file'}"
        where = f"{self.path}, line {line}" if line else self.path
        return NotJson(f"{where}: not valid JSON: {cause}.")


def read_json(path: Path) -> Any:
    return Document(Path(path)).json


def _decode(content: bytes, path: Path) -> str:
    from bs4 import UnicodeDammit  # Slow to import, and a warm start reads no text.

    if content.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or an archive, not text. Save it as CSV or JSON.")
    # Latin-1 takes any bytes, so the library never comes to guess, which fails on short files.
    western = ["cp1252", "latin-1"]
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), *western])
    if decoded.original_encoding in western:
        if _GARBLED.search(content):
            sound, _, _ = content.decode(errors="replace").partition("\N{REPLACEMENT CHARACTER}")
            line = sound.count("\n") + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.")
        words = [word for word in (decoded.unicode_markup or "").split() if not word.isascii()]
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252, which gives %s. If that is not what "
            "it says, save it as UTF-8.",
            path,
            first_few(list(dict.fromkeys(words))),
        )
    return decoded.unicode_markup or ""


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} occurs twice")
        fields[key] = value
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
