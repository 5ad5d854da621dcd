"""Reads users' text and JSON files, in the encodings that editors and spreadsheets save."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from capera_jax.errors import InputError, first_few

log = logging.getLogger(__name__)

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")  # .xlsx and .ods, .xls, Parquet.
_VALUE_START = re.compile(r"[^\s,\[\]]")


class NotJson(InputError):
    """A file's text is not valid JSON."""


class Document:
    """A file that is decoded and parsed once, however many readers look at it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def loaded(cls, content: Any, name: str) -> Self:
        """Wraps JSON content that is already parsed. Messages call it by `name`."""
        document = cls(Path(name))
        document.json = content
        return document

    @cached_property
    def text(self) -> str:
        """The file's text, with Unix newlines."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        if content.startswith(_WORKBOOKS):
            raise InputError(
                f"{self.path} is a workbook or an archive, not text. Save it as CSV or JSON."
            )
        text = re.sub(r"\r\n?", "\n", decode_text(content, self.path))
        # Files joined end to end have a byte order mark in the middle, and DOS marks a file's end.
        return text.replace("\ufeff", "").removesuffix("\x1a")

    @cached_property
    def json(self) -> Any:
        """The file's one JSON value. An object that repeats a key is refused."""
        try:
            return _DECODER.decode(self.text)
        except (ValueError, RecursionError) as error:
            raise self._not_json(error) from None

    def field(self, key: str) -> Any:
        """Returns a value of the file's top-level JSON object, or None if there is no such key."""
        return self.json.get(key) if isinstance(self.json, Mapping) else None

    def first_entry(self, key: str | None = None) -> dict[str, Any]:
        """Returns the first object of the file's list, or of its list under `key`; or else {}."""
        content = self.field(key) if key else self.json
        first = content[0] if isinstance(content, list) and content else None
        return first if isinstance(first, dict) else {}

    def json_values(self) -> Iterator[tuple[int, Any]]:
        """Yields each JSON value with its line number, from JSON Lines or from a list."""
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
    """Returns the JSON value in a user's file, or raises an `InputError` that gives the line."""
    return Document(Path(path)).json


def decode_text(content: bytes, path: Path | None = None) -> str:
    """Decodes a user's text: Unicode with a byte order mark, or else UTF-8, or else Windows-1252.

    If `path` is given and the text is not Unicode, a warning shows how its words were read.
    """
    from bs4 import UnicodeDammit  # It is slow to import, and a warm start reads no text.

    if not content:  # The library would log a warning.
        return ""
    # Latin-1 accepts any bytes, so the library never has to guess, which fails on short files.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    text = decoded.unicode_markup or ""
    if path and decoded.original_encoding in ("cp1252", "latin-1"):
        words = dict.fromkeys(word for word in text.split() if not word.isascii())
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252, which gives %s. If that is not what "
            "it says, save it as UTF-8.",
            path,
            first_few(list(words)),
        )
    return text


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} occurs twice")
        fields[key] = value
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
