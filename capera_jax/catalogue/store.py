"""Reads and writes a catalogue's tables. Each change is one transaction."""

import contextlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from capera_jax.catalogue import database, vectors
from capera_jax.catalogue.records import (
    PICTURES_VERSION,
    Copy,
    EventResult,
    FootageRecord,
    Geotags,
    Method,
    Moment,
    Pictures,
    UnreadableFile,
)
from capera_jax.catalogue.vectors import Vector
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Fix, Place, fix_of_span

_PICTURES = "moments.checksum, times, frames, thumbnail"
_IS_ANALYSIS = (
    "analyses.digest = ? AND kind = ? AND model = ? AND question = ? AND analyses.version = ?"
)
_NEWEST_GEOTAGS = "FROM geotags WHERE geotags.digest = {} ORDER BY id DESC LIMIT 1"


class Store:
    """An open catalogue, with the queries that `index` and `search` make of it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which all changes are committed together or not at all."""
        return database.transaction(self._connection)

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def setting(self, name: str, default: Any = None) -> Any:
        """Returns a stored setting, or `default` if there is none of that name."""
        rows = self._run("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def remember(self, name: str, value: Any) -> None:
        """Stores a setting. An unchanged value is not written, so the file stays as it is."""
        if value != self.setting(name):
            self._run("REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def outputs(self) -> set[tuple[str, str]]:
        """Returns the name and the digest of each file that we may have left in the folder."""
        return {(os.fsdecode(name), digest) for name, digest in self._run("SELECT * FROM outputs")}

    def set_outputs(self, outputs: set[tuple[str, str]]) -> None:
        """Replaces the record that `outputs` returns."""
        with self.transaction():
            earlier = self.outputs()
            for name, digest in earlier - outputs:
                key = os.fsencode(name), digest
                self._run("DELETE FROM outputs WHERE name = ? AND digest = ?", *key)
            for name, digest in outputs - earlier:
                self._run("INSERT INTO outputs VALUES (?, ?)", os.fsencode(name), digest)

    def footage(self, digest: str | None = None) -> list[FootageRecord]:
        """Returns all footage, or only that with this digest."""
        only, values = ("WHERE footage.digest = ?", [digest]) if digest else ("", [])
        date = f"SELECT filmed {_NEWEST_GEOTAGS.format('footage.digest')}"
        query = (
            f"SELECT footage.digest, duration, ({date}), kind = 'captions' "
            f"FROM footage JOIN analyses ON analyses.id = shown {only} ORDER BY footage.rowid"
        )
        copies = defaultdict(list)
        with self.transaction():
            for copy in self.copies(digest):
                copies[copy.digest].append(copy)
            return [
                FootageRecord(key, duration, filmed or "", bool(has_captions), copies[key])
                for key, duration, filmed, has_captions in self._run(query, *values)
            ]

    def copies(self, digest: str | None = None) -> list[Copy]:
        """Returns all known paths, or only those of this footage, in the order first seen."""
        only, values = ("WHERE digest = ?", [digest]) if digest else ("", [])
        rows = self._run(f"SELECT * FROM copies {only} ORDER BY rowid", *values)
        return [Copy(key, _path(path), _path(name), *stamps) for key, path, name, *stamps in rows]

    def add_copy(self, copy: Copy) -> None:
        """Records that footage lies at a path, which then no longer counts as unreadable."""
        path = os.fsencode(copy.path)
        with self.transaction():
            self._run(
                "INSERT INTO copies VALUES (?, ?, ?, ?, ?) ON CONFLICT (digest, path) DO UPDATE "
                "SET name = excluded.name, stamp = excluded.stamp, log_stamp = excluded.log_stamp",
                *(copy.digest, path, os.fsencode(copy.name), copy.stamp, copy.log_stamp),
            )
            self._run("DELETE FROM unreadable WHERE path = ?", path)

    def unreadable(self) -> list[UnreadableFile]:
        """Returns the files that could not be read, in the order of their paths."""
        rows = self._run("SELECT * FROM unreadable ORDER BY path")
        return [UnreadableFile(_path(path), _path(name), *rest) for path, name, *rest in rows]

    def add_unreadable(self, file: UnreadableFile) -> None:
        """Records that a file could not be read, in place of any earlier record of its path."""
        values = os.fsencode(file.path), os.fsencode(file.name), file.stamp, file.problem
        self._run("REPLACE INTO unreadable VALUES (?, ?, ?, ?)", *values)

    def forget(self, copies: Iterable[Copy], unreadable: Iterable[Path]) -> None:
        """Deletes these paths, and all that is known of footage that then has no path."""
        self._run("PRAGMA secure_delete = ON")  # This also erases places from the free pages.
        with self.transaction():
            for copy in copies:
                key = copy.digest, os.fsencode(copy.path)
                self._run("DELETE FROM copies WHERE digest = ? AND path = ?", *key)
            for path in unreadable:
                self._run("DELETE FROM unreadable WHERE path = ?", os.fsencode(path))
            self._run("DELETE FROM footage WHERE digest NOT IN (SELECT digest FROM copies)")

    def shown_method(self, digest: str) -> Method | None:
        """Returns what made the moments that are searched and listed, if the footage is known."""
        rows = self._run(
            "SELECT kind, model, question, version FROM footage "
            "JOIN analyses ON analyses.id = shown WHERE footage.digest = ?",
            digest,
        )
        return Method(*rows[0]) if rows else None

    def methods(self, digest: str) -> list[Method]:
        """Returns what made each analysis of some footage, from the oldest to the newest."""
        query = "SELECT kind, model, question, version FROM analyses WHERE digest = ? ORDER BY id"
        return [Method(*row) for row in self._run(query, digest)]

    def events(self, digest: str, method: Method) -> list[EventResult]:
        """Returns the results of an analysis in order of time, or none if it was never made."""
        rows = self._run(
            'SELECT start, "end", text, logprob FROM analyses '
            "JOIN results ON analysis = analyses.id "
            f'JOIN moments ON moments.id = moment WHERE {_IS_ANALYSIS} ORDER BY start, "end"',
            *(digest, *method),
        )
        return [EventResult(*row) for row in rows]

    def intact_spans(self, digest: str) -> set[Span]:
        """Returns the spans whose pictures are up to date, and as they were stored."""
        rows = self._run(
            f'SELECT start, "end", gists.checksum, gist, {_PICTURES} FROM moments '
            "LEFT JOIN gists USING (id) WHERE digest = ? AND version = ?",
            *(digest, PICTURES_VERSION),
        )
        return {
            (start, end)
            for start, end, checksum, pooled, *pictures in rows
            if vectors.unpack_pictures(*pictures)
            and (pooled is None or vectors.unpack_pooled(checksum, pooled) is not None)
        }

    def add_analysis(
        self,
        digest: str,
        duration: float,
        method: Method,
        events: Sequence[EventResult],
        pictures: Mapping[Span, Pictures],
    ) -> None:
        """Adds results, with pictures for each span that lacks intact ones.

        Their moments become the shown ones, unless they are answers about moments already shown.
        """
        with self.transaction():
            self._run("INSERT OR IGNORE INTO footage VALUES (?, ?, NULL)", digest, duration)
            for span, moment_pictures in pictures.items():
                self._run(
                    "INSERT INTO moments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) "
                    'ON CONFLICT (digest, start, "end") DO UPDATE SET version = excluded.version, '
                    "checksum = excluded.checksum, times = excluded.times, "
                    "frames = excluded.frames, thumbnail = excluded.thumbnail",
                    *(digest, *span, PICTURES_VERSION, *vectors.pack_pictures(moment_pictures)),
                )
            key = digest, *method
            self._run("INSERT OR IGNORE INTO analyses VALUES (NULL, ?, ?, ?, ?, ?)", *key)
            [[analysis]] = self._run(f"SELECT id FROM analyses WHERE {_IS_ANALYSIS}", *key)
            for event in events:
                self._run(
                    "REPLACE INTO results SELECT ?, id, ?, ? FROM moments "
                    'WHERE digest = ? AND start = ? AND "end" = ?',
                    *(analysis, event.text, event.logprob, digest, *event.span),
                )
            if method.kind != "answers" or not self.shown_method(digest):
                self._run("UPDATE footage SET shown = ? WHERE digest = ?", analysis, digest)
            self._index_for_search(digest)

    def geotags(self, digest: str) -> Geotags | None:
        """Returns the newest geotags of some footage, or None if it has none."""
        query = f"SELECT filmed, fixes, track, version {_NEWEST_GEOTAGS.format('?')}"
        for filmed, fixes, track, version in self._run(query, digest):
            timed = [Fix(time, Place(*place), *rest) for time, place, *rest in json.loads(fixes)]
            return Geotags(filmed, timed, [Place(*place) for place in json.loads(track)], version)
        return None

    def add_geotags(self, digest: str, geotags: Geotags) -> None:
        """Stores the geotags that are used from now on. The earlier ones are kept."""
        filmed, fixes, track, version = geotags
        values = digest, version, filmed, json.dumps(fixes), json.dumps(track)
        self._run("INSERT INTO geotags VALUES (NULL, ?, ?, ?, ?, ?)", *values)

    def correct(self, digest: str, span: Span, caption: str) -> None:
        """Records a person's caption, which is shown and searched in place of any model's."""
        with self.transaction():
            self._run(
                "INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, NULL)", digest, *span, caption
            )
            self._index_for_search(digest)

    def count_moments(self) -> int:
        """Returns how many moments are listed and searched."""
        query = "SELECT count(*) FROM footage JOIN results ON analysis = shown"
        return self._run(query)[0][0]

    def questions(self) -> list[str]:
        """Returns each question that has answers, in the order in which they were first asked."""
        query = "SELECT question FROM analyses WHERE kind = 'answers' GROUP BY 1 ORDER BY min(id)"
        return [question for [question] in self._run(query)]

    def moments(self, digest: str) -> list[Moment]:
        """Returns the shown moments in order of time, with places, answers and corrections."""
        rows = self._run(
            'SELECT moments.id, start, "end", text, logprob, thumbnail, kind FROM footage '
            "JOIN analyses ON analyses.id = shown JOIN results ON analysis = shown "
            'JOIN moments ON moments.id = moment WHERE footage.digest = ? ORDER BY start, "end"',
            digest,
        )
        fixes, answers = (self.geotags(digest) or Geotags()).fixes, self._answers(digest)
        corrections = self._run(
            'SELECT (start + "end") / 2, caption FROM corrections '
            "WHERE digest = ? AND caption IS NOT NULL ORDER BY id",
            digest,
        )
        moments = []
        for id, start, end, text, logprob, thumbnail, kind in rows:
            caption, logprob = (text, logprob) if kind == "captions" else ("", None)
            for middle, corrected in corrections:
                if start <= middle <= end:
                    caption, logprob = corrected, None
            fix = fix_of_span(fixes, start, end)
            place = fix.place if fix else None
            moments.append(Moment(id, start, end, caption, logprob, thumbnail, place, answers[id]))
        return moments

    def _answers(self, digest: str) -> dict[int, dict[str, str]]:
        """Returns the newest answer to each question, by the moment's id."""
        answers = defaultdict[int, dict[str, str]](dict)
        for moment, question, text in self._run(
            "SELECT moment, question, text FROM analyses JOIN results ON analysis = id "
            "WHERE digest = ? AND kind = 'answers' ORDER BY results.rowid",
            digest,
        ):
            answers[moment][question] = text
        return answers

    def _index_for_search(self, digest: str) -> None:
        """Rebuilds the pooled embeddings and the full-text index of some footage's moments."""
        self._run("DELETE FROM gists WHERE id IN (SELECT id FROM moments WHERE digest = ?)", digest)
        intact = []
        for moment in self.moments(digest):
            [stored] = self._run(f"SELECT {_PICTURES} FROM moments WHERE id = ?", moment.id)
            if pictures := vectors.unpack_pictures(*stored):
                intact.append((moment, pictures))
        embeddings = vectors.pool([pictures for _, pictures in intact])
        for (moment, _), pooled in zip(intact, embeddings, strict=False):
            self._run("INSERT INTO gists VALUES (?, ?, ?)", moment.id, *vectors.pack_pooled(pooled))
            text = "\n".join([moment.caption, *moment.answers.values()])
            self._run("INSERT INTO words (rowid, text) VALUES (?, ?)", moment.id, text)

    def pooled_embeddings(
        self,
    ) -> tuple[Int[np.ndarray, " moments"], Float[np.ndarray, "moments width"]]:
        """Returns the ids of the shown moments, in rising order, and their pooled embeddings."""
        ids, content = [], bytearray()
        for id, pooled in self._connection.execute("SELECT id, gist FROM gists ORDER BY id"):
            ids.append(id)
            content += pooled
        shape = len(ids), -1 if ids else 0
        return np.array(ids, int), np.frombuffer(content, vectors.VECTOR).reshape(shape)

    def embeddings(self, id: int) -> tuple[str, Pictures | None, Vector | None] | None:
        """Returns a moment's digest, pictures and pooled embedding, with None for damaged ones."""
        for digest, checksum, pooled, *pictures in self._run(
            f"SELECT digest, gists.checksum, gist, {_PICTURES} FROM gists "
            "JOIN moments USING (id) WHERE id = ?",
            id,
        ):
            embedding = vectors.unpack_pooled(checksum, pooled)
            return digest, vectors.unpack_pictures(*pictures), embedding
        return None

    def full_text_matches(self, word: str, limit: int) -> Int[np.ndarray, " moments"] | None:
        """Returns the ids of the moments with any form of a word, or None if over `limit` do."""
        found = "FROM (SELECT rowid FROM words WHERE words MATCH ? LIMIT ?)"
        quoted = '"{}"'.format(word.replace('"', '""'))
        query = f"SELECT count(*), group_concat(rowid) {found}"  # One row is faster than many.
        [[count, ids]] = self._run(query, quoted, limit + 1)
        return np.fromstring(ids or "", int, sep=",") if count <= limit else None


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))
