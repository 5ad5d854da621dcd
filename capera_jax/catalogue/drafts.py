"""Holds the texts of many outputs in one temporary file, until it is known which have changed."""

import hashlib
from array import array
from collections import defaultdict
from typing import IO

MAX_PIECE = 1 << 20  # Neighbouring pieces are read back together, up to about so many bytes.


class Drafts:
    """Named texts, whose pieces may come in any order of the names."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._size = spool, 0
        self._hashes = defaultdict(hashlib.sha256)  # type: ignore[var-annotated]
        self._bounds = defaultdict[str, array](lambda: array("q"))  # Each piece's start and end.

    def append(self, name: str, text: str) -> None:
        """Adds to the end of a text."""
        content, bounds, start = text.encode(), self._bounds[name], self._size
        self._hashes[name].update(content)
        self._size += self._spool.write(content)
        if bounds and bounds[-1] == start and start - bounds[-2] < MAX_PIECE:
            bounds[-1] = self._size
        else:
            bounds.extend((start, self._size))

    def digest(self, name: str) -> str:
        """Returns what `files.file_digest` gives for a file with this text."""
        return self._hashes[name].hexdigest()[:16]

    def digests(self) -> dict[str, str]:
        """Returns each text's digest, in the order in which they were begun."""
        return {name: self.digest(name) for name in self._hashes}

    def drop_last(self, name: str) -> None:
        """Frees the room of a text that was appended last, all in a row. Its digest stays."""
        self._size = self._spool.seek(self._bounds.pop(name)[0])

    def copy(self, name: str, file: IO[bytes]) -> None:
        """Writes a text to a file. Nothing may be appended after that."""
        bounds = self._bounds[name]
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            self._spool.seek(start)
            file.write(self._spool.read(end - start))
