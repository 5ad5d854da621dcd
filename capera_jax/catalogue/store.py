"""Reads and writes a catalogue's tables. Each change is one transaction."""

import contextlib
import functools
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capera_jax.catalogue import database, vectors
from capera_jax.catalogue.answers import StoredAnswer, answers_about
from capera_jax.catalogue.corrections import corrected
from capera_jax.catalogue.listing import Listing
from capera_jax.catalogue.records import (
    PICTURES_VERSION,
    Copy,
    Correction,
    EventResult,
    FootageRecord,
    Geotags,
    Method,
    Moment,
    Pictures,
    UnreadableFile,
)
from capera_jax.catalogue.search_index import SearchIndex
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Fix, Place, fix_of_span

_PICTURES = vectors.PICTURE_COLUMNS.replace("moments.", "")
_IS_ANALYSIS = (
    "analyses.digest = ? AND kind = ? AND model = ? AND question = ? AND analyses.version = ?"
)
_NEWEST_GEOTAGS = "FROM geotags WHERE geotags.digest = {} ORDER BY id DESC LIMIT 1"
_AMONG = "FROM json_each(?) AS wanted CROSS JOIN footage ON footage.digest = wanted.value"
BATCH = 1000  # One query reads so many files' rows, which keeps no writer waiting for long.
# This setting describes the outputs. Each change to the footage or its moments deletes it.
RENDERED = "rendered"


class StoredCopy(NamedTuple):
    """A `Copy` whose paths are still text, which is several times quicker to read and compare."""

    digest: str
    path: str
    name: str
    stamp: str
    log_stamp: str

    def as_copy(self) -> Copy:
        """Returns the same record with `Path`s."""
        return Copy(self.digest, Path(self.path), Path(self.name), self.stamp, self.log_stamp)


class Store:
    """An open catalogue, with the queries that `index` and `search` make of it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self.search_index = connection, SearchIndex(connection)
        self.listing = Listing(connection)

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which all changes are committed together or not at all."""
        return database.transaction(self._connection, writes=True)

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which all queries see one state. Writers wait for it to end."""
        return database.transaction(self._connection)

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def _among(self, columns: str, joins: str, digests: Sequence[str], *values: Any) -> Iterator:
        """Yields the rows of a query of the table `footage`, for those with these digests."""
        for start in range(0, len(digests), BATCH):
            wanted = json.dumps(digests[start : start + BATCH])
            query = f"SELECT {columns} {_AMONG} {joins}"
            yield from self._connection.execute(query, (wanted, *values))

    def _outdate_outputs(self) -> None:
        self._run("DELETE FROM settings WHERE name = ?", RENDERED)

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
        with self.snapshot():
            for copy in self.copies(digest):
                copies[copy.digest].append(copy)
            return [
                FootageRecord(key, duration, filmed or "", bool(has_captions), copies[key])
                for key, duration, filmed, has_captions in self._run(query, *values)
            ]

    def copies(self, digest: str | None = None) -> list[Copy]:
        """Returns all known paths, or only those of this footage, in the order first seen."""
        return [stored.as_copy() for stored in self.stored_copies(digest)]

    def stored_copies(self, digest: str | None = None) -> list[StoredCopy]:
        """Returns what `copies` does, with the paths as text."""
        only, values = ("WHERE digest = ?", [digest]) if digest else ("", [])
        rows = self._run(f"SELECT * FROM copies {only} ORDER BY rowid", *values)
        return [
            StoredCopy(key, os.fsdecode(path), os.fsdecode(name), stamp, log_stamp)
            for key, path, name, stamp, log_stamp in rows
        ]

    def add_copy(self, copy: Copy) -> None:
        """Records that footage lies at a path, which then no longer counts as unreadable."""
        path = os.fsencode(copy.path)
        shown = copy.digest, path, os.fsencode(copy.name)
        with self.transaction():
            if not self._run("SELECT 1 FROM copies WHERE (digest, path, name) = (?, ?, ?)", *shown):
                self._outdate_outputs()
            self._run(
                "INSERT INTO copies VALUES (?, ?, ?, ?, ?) ON CONFLICT (digest, path) DO UPDATE "
                "SET name = excluded.name, stamp = excluded.stamp, log_stamp = excluded.log_stamp",
                *(*shown, copy.stamp, copy.log_stamp),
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
                self._outdate_outputs()
            for path in unreadable:
                self._run("DELETE FROM unreadable WHERE path = ?", os.fsencode(path))
            self._run("DELETE FROM footage WHERE digest NOT IN (SELECT digest FROM copies)")

    def shown_method(self, digest: str) -> Method | None:
        """Returns what made the moments that are searched and listed, if the footage is known."""
        return self.shown_methods([digest]).get(digest)

    def shown_methods(self, digests: Sequence[str]) -> dict[str, Method]:
        """Returns the `shown_method` of each footage that is known."""
        columns = "footage.digest, kind, model, question, version"
        rows = self._among(columns, "JOIN analyses ON analyses.id = shown", digests)
        method = functools.cache(Method._make)  # Most footage shares one.
        return {row[0]: method(row[1:]) for row in rows}

    def events(self, digest: str, method: Method) -> list[EventResult]:
        """Returns the results of an analysis in order of time, or none if it was never made."""
        rows = self._run(
            'SELECT start, "end", text, logprob, probability FROM analyses '
            "JOIN results ON analysis = analyses.id "
            f'JOIN moments ON moments.id = moment WHERE {_IS_ANALYSIS} ORDER BY start, "end"',
            *(digest, *method),
        )
        return [EventResult(*row) for row in rows]

    def intact_spans(self, digest: str) -> set[Span]:
        """Returns the spans whose pictures are up to date, and as they were stored."""
        rows = self._run(
            f'SELECT start, "end", {vectors.CHECKED_COLUMNS} '
            "FROM moments LEFT JOIN gists USING (id) WHERE digest = ? AND version = ?",
            *(digest, PICTURES_VERSION),
        )
        return {(start, end) for start, end, *stored in rows if vectors.are_intact(stored)}

    def with_intact_pictures(self, digests: Sequence[str]) -> dict[str, Method]:
        """Returns the shown method of each footage whose shown moments are all `intact_spans`."""
        rows = self._among(
            f"footage.digest, moments.version, {vectors.CHECKED_COLUMNS}",
            "JOIN results ON analysis = shown JOIN moments ON moments.id = moment "
            "LEFT JOIN gists ON gists.id = moment",
            digests,
        )
        lacking = {
            row[0] for row in rows if row[1] != PICTURES_VERSION or not vectors.are_intact(row[2:])
        }
        shown = self.shown_methods(digests)
        return {digest: method for digest, method in shown.items() if digest not in lacking}

    def lacking_results(self, digests: Sequence[str], method: Method) -> set[str]:
        """Returns the footage that has a shown moment for which this method gave no result."""
        rows = self._among(
            "footage.digest",
            "JOIN results AS listed ON analysis = shown WHERE NOT EXISTS (SELECT 1 FROM analyses "
            "JOIN results ON analysis = analyses.id WHERE moment = listed.moment "
            f"AND {_IS_ANALYSIS.replace('?', 'footage.digest', 1)})",
            *(digests, *method),
        )
        return {digest for [digest] in rows}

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
                packed = vectors.pack_pictures(moment_pictures)
                self._run(
                    f'INSERT INTO moments (digest, start, "end", {_PICTURES}) '
                    'VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (digest, start, "end") '
                    f"DO UPDATE SET ({_PICTURES}) = (?, ?, ?, ?, ?, ?, ?)",
                    *(digest, *span, *packed, *packed),
                )
            key = digest, *method
            self._run("INSERT OR IGNORE INTO analyses VALUES (NULL, ?, ?, ?, ?, ?)", *key)
            [[analysis]] = self._run(f"SELECT id FROM analyses WHERE {_IS_ANALYSIS}", *key)
            for event in events:
                self._run(
                    "REPLACE INTO results SELECT ?, id, ?, ?, ? FROM moments "
                    'WHERE digest = ? AND start = ? AND "end" = ?',
                    *(analysis, event.text, event.logprob, event.probability, digest, *event.span),
                )
            if method.kind != "answers" or not self.shown_method(digest):
                self._run("UPDATE footage SET shown = ? WHERE digest = ?", analysis, digest)
            self.derive(digest)

    def derive(self, digest: str) -> None:
        """Makes the search index of some footage again."""
        self._outdate_outputs()
        self.search_index.rebuild(digest, self.moments(digest), self.geotags(digest) or Geotags())

    def geotags(self, digest: str) -> Geotags | None:
        """Returns the newest geotags of some footage, or None if it has none."""
        query = f"SELECT filmed, fixes, track, version {_NEWEST_GEOTAGS.format('?')}"
        for filmed, fixes, track, version in self._run(query, digest):
            return Geotags(filmed, _fixes(fixes), _track(track), version)
        return None

    def track(self, digest: str) -> list[Place]:
        """Returns the track in the newest geotags, without reading their fixes."""
        return _track(self._geotags_column("track", digest))

    def _geotags_column(self, name: str, digest: str) -> str:
        rows = self._run(f"SELECT {name} {_NEWEST_GEOTAGS.format('?')}", digest)
        return rows[0][0] if rows else "[]"

    def add_geotags(self, digest: str, geotags: Geotags) -> None:
        """Stores the geotags that are used from now on. The earlier ones are kept."""
        filmed, fixes, track, version = geotags
        values = digest, version, filmed, json.dumps(fixes), json.dumps(track)
        with self.transaction():
            self._run("INSERT INTO geotags VALUES (NULL, ?, ?, ?, ?, ?)", *values)
            self._outdate_outputs()
            self.search_index.rebuild_measurements(digest, self.moments(digest), geotags)

    def correct(self, digest: str, correction: Correction) -> None:
        """Records what a person wrote, which is shown and searched from now on."""
        with self.transaction():
            statement = "INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            self._run(statement, digest, *correction)
            self.derive(digest)

    def with_written_captions(self) -> set[str]:
        """Returns the footage for which a person has written a caption, even if it was undone."""
        return {key for [key] in self._run("SELECT digest FROM corrections WHERE caption != ''")}

    def locate(self, id: int) -> tuple[str, Span] | None:
        """Returns the footage and the span of a moment, which need no longer be a shown one."""
        rows = self._run('SELECT digest, start, "end" FROM moments WHERE id = ?', id)
        return next(((digest, (start, end)) for digest, start, end in rows), None)

    def thumbnail(self, id: int) -> bytes | None:
        """Returns a moment's thumbnail, as WebP."""
        rows = self._run("SELECT thumbnail FROM moments WHERE id = ?", id)
        return rows[0][0] if rows else None

    def count_moments(self) -> int:
        """Returns how many moments are listed and searched."""
        query = "SELECT count(*) FROM footage JOIN results ON analysis = shown"
        return self._run(query)[0][0]

    def questions(self) -> list[str]:
        """Returns each question that has answers, in the order in which they were first asked."""
        query = "SELECT question FROM analyses WHERE kind = 'answers' GROUP BY 1 ORDER BY min(id)"
        return [question for [question] in self._run(query)]

    def moments(self, digest: str, needed: Sequence[int] | None = None) -> list[Moment]:
        """Returns the shown moments in order of time, with places, answers and corrections.

        If only those with some ids are `needed`, it may leave out the others, which is quicker.
        """
        shown = (
            'SELECT moments.id, start, "end", text, logprob, thumbnail, motion, kind FROM footage '
            "JOIN analyses ON analyses.id = shown JOIN results ON analysis = shown "
            "JOIN moments ON moments.id = moment WHERE footage.digest = ?1 "
            'AND (?2 IS NULL OR moment IN (SELECT value FROM json_each(?2))) ORDER BY start, "end"'
        )
        written = (
            'SELECT start, "end", caption, note, mark FROM corrections WHERE digest = ? ORDER BY id'
        )
        with self.snapshot():  # Otherwise each query locks the file, which takes longer than it.
            corrections = self._run(written, digest)  # It takes all moments to assign these.
            only = json.dumps(needed) if needed and not corrections else None
            rows = self._run(shown, digest, only)
            fixes, answers = _fixes(self._geotags_column("fixes", digest)), self._answers(digest)
        moments = []
        for id, start, end, text, logprob, thumbnail, motion, kind in rows:
            caption, logprob = (text, logprob) if kind == "captions" else ("", None)
            known = fix_of_span(fixes, start, end), vectors.unpack_motion(motion)
            said = answers_about((start, end), answers)
            moments.append(Moment(id, start, end, caption, logprob, thumbnail, *known, said))
        return corrected(moments, [Correction(*row) for row in corrections])

    def _answers(self, digest: str) -> list[StoredAnswer]:
        """Returns all answers about some footage, the newest last."""
        rows = self._run(
            'SELECT analysis, question, start, "end", text, probability FROM analyses '
            "JOIN results ON analysis = analyses.id JOIN moments ON moments.id = moment "
            "WHERE analyses.digest = ? AND kind = 'answers' ORDER BY results.rowid",
            digest,
        )
        return [StoredAnswer(*row) for row in rows]


def _fixes(stored: str) -> list[Fix]:
    return [Fix(time, Place(*place), *rest) for time, place, *rest in json.loads(stored)]


def _track(stored: str) -> list[Place]:
    return [Place(*place) for place in json.loads(stored)]


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))
