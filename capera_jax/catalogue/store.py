"""catalogue.sqlite. Each change is one transaction, so a killed run leaves no file half-entered."""

import contextlib
import errno
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from capera_jax.catalogue.records import Entry, File, Moment
from capera_jax.errors import CaperaError, InputError, refuse_if
from capera_jax.media.tracks import Place

NAME = "catalogue.sqlite"
FORMAT = 1
APPLICATION = int.from_bytes(b"CERA")  # SQLite's header has a place for whose file it is.
PATIENCE = 120.0  # Seconds that a search and a run wait for each other's transactions.
VECTOR = np.dtype("<f2")

_FILE = "path, stamp, log_stamp, digest, captioner, problem, duration, filmed"
_MOMENT = 'start, "end", caption, logprob, latitude, longitude, thumbnail, frames'


class Store:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database, self.path = database, path

    def setting(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def remember(self, name: str, value: Any) -> None:
        if value != self.setting(name):
            with self._database as database:
                database.execute("REPLACE INTO settings VALUES (?, ?)", [name, json.dumps(value)])

    def files(self) -> list[File]:
        """In order of their paths."""
        return self._files("ORDER BY path")

    def with_content(self, digest: str) -> list[File]:
        return self._files("WHERE digest = ? ORDER BY path", digest)

    def track(self, path: Path) -> list[Place]:
        query = "SELECT track FROM files WHERE path = ?"
        [track] = self._database.execute(query, [os.fsencode(path)]).fetchone()
        return [Place(*pair) for pair in json.loads(track)]

    def moments(self, path: Path) -> list[Moment]:
        """In order of time."""
        return [moment for _, moment in self._moments("path = ? ORDER BY id", os.fsencode(path))]

    def moment(self, id: int) -> tuple[Path, Moment] | None:
        return next(self._moments("id = ?", id), None)

    def count_moments(self) -> int:
        return self._database.execute("SELECT count(*) FROM moments").fetchone()[0]

    def gists(self) -> tuple[Int[np.ndarray, " moments"], Float[np.ndarray, "moments width"]]:
        """The ids, in rising order, and their vectors."""
        ids, vectors = [], bytearray()
        for id, gist in self._database.execute("SELECT id, gist FROM gists ORDER BY id"):
            ids.append(id)
            vectors += gist
        return np.array(ids, int), np.frombuffer(vectors, VECTOR).reshape(
            len(ids), -1 if ids else 0
        )

    def saying(self, word: str, most: int) -> Int[np.ndarray, " moments"] | None:
        """The ids of the moments whose captions have a form of the word; None if over `most` do."""
        found = "FROM (SELECT rowid FROM words WHERE words MATCH ? LIMIT ?)"
        quoted = '"{}"'.format(word.replace('"', '""'))
        query = f"SELECT count(*), group_concat(rowid) {found}"  # Rows would take far longer.
        count, ids = self._database.execute(query, [quoted, most + 1]).fetchone()
        return np.fromstring(ids or "", int, sep=",") if count <= most else None

    def put(self, entry: Entry, instead_of: Sequence[Path] = ()) -> None:
        path, *fields = astuple(entry.file)
        key = os.fsencode(path)
        with self._database:
            self._delete([path, *instead_of])
            self._insert("files", f"{_FILE}, track", key, *fields, json.dumps(entry.track))
            for moment in entry.moments:
                said = moment.start, moment.end, moment.caption, moment.logprob
                seen = moment.thumbnail, moment.frames.astype(VECTOR).tobytes()
                place = moment.place or (None, None)
                id = self._insert("moments", f"path, {_MOMENT}", key, *said, *place, *seen)
                self._insert("gists", "id, gist", id, moment.gist.astype(VECTOR).tobytes())

    def remove(self, paths: Sequence[Path]) -> None:
        with self._database:
            self._delete(paths)

    def _delete(self, paths: Sequence[Path]) -> None:
        rows = [[os.fsencode(path)] for path in paths]
        self._database.executemany("DELETE FROM files WHERE path = ?", rows)

    def _insert(self, table: str, columns: str, *values: Any) -> int | None:
        query = f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(values))})"
        return self._database.execute(query, values).lastrowid

    def _files(self, clause: str, *values: Any) -> list[File]:
        rows = self._database.execute(f"SELECT {_FILE} FROM files {clause}", values)
        return [File(Path(os.fsdecode(path)), *rest) for path, *rest in rows]

    def _moments(self, condition: str, value: Any) -> Iterator[tuple[Path, Moment]]:
        query = f"SELECT path, {_MOMENT}, gist FROM moments JOIN gists USING (id) WHERE {condition}"
        for row in self._database.execute(query, [value]).fetchall():
            path, start, end, caption, logprob, latitude, longitude, thumbnail, frames, gist = row
            gist = np.frombuffer(gist, VECTOR).astype(np.float32)
            frames = np.frombuffer(frames, VECTOR).astype(np.float32).reshape(-1, len(gist))
            place = None if latitude is None else Place(latitude, longitude)
            moment = Moment(start, end, caption, logprob, thumbnail, frames, gist, place)
            yield Path(os.fsdecode(path)), moment


def check_exists(folder: Path) -> None:
    refuse_if(
        not (folder / NAME).is_file(),
        f"{folder} holds no catalogue. Make one with: capera index FOOTAGE --output={folder}",
    )


@contextlib.contextmanager
def opened(folder: Path, create: bool = False) -> Iterator[Store]:
    """Even a search opens it for writing if it may, since what a kill left must be rolled back."""
    path = folder / NAME
    if not create:
        check_exists(folder)
    try:
        with contextlib.closing(sqlite3.connect(path, PATIENCE)) as database:
            database.execute("PRAGMA foreign_keys = ON")
            if create and not database.execute("PRAGMA page_count").fetchone()[0]:
                _create(database)
            _check_format(database, path)
            yield Store(database, path)
    except sqlite3.DatabaseError as error:
        raise _explained(error, path) from error


def _create(database: sqlite3.Connection) -> None:
    schema = Path(__file__).with_name("schema.sql").read_text()
    marks = f"PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};"
    database.executescript(f"BEGIN; {marks} {schema} COMMIT;")


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    query = "SELECT * FROM pragma_application_id, pragma_user_version"
    application, format = database.execute(query).fetchone()
    refuse_if(application != APPLICATION, f"{path} is not a catalogue of ours. Use another folder.")
    refuse_if(format > FORMAT, f"{path} was written by a newer capera_jax. Upgrade it.")


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The upper bits only refine it.
    if kind == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    if kind in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return InputError(
            f"{path} is damaged, or is no catalogue. Restore it from a copy, or index the "
            "footage into a new folder."
        )
    is_ours_to_mend = kind in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
    return (InputError if is_ours_to_mend else CaperaError)(f"Cannot use {path}: {error}.")
