"""Keeps and reads the tables that are derived from a catalogue's moments, for search."""

import itertools
import json
import math
import operator
import re
import sqlite3
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from jaxtyping import Int

from capera_jax.catalogue import vectors
from capera_jax.catalogue.corrections import without_denials
from capera_jax.catalogue.filters import UNMARKED, Clock, Filter
from capera_jax.catalogue.outlines import simplified, way_between
from capera_jax.catalogue.records import Answer, Geotags, Moment, Pictures
from capera_jax.catalogue.vectors import PICTURE_COLUMNS, Vector, Vectors
from capera_jax.inference.answers.questions import understand

Ids = Int[np.ndarray, " count"]
_DENIAL = re.compile(r"(?i)\W*(no|unsure)\b")  # Such an answer names what is not there.
_OF_FOOTAGE = "id IN (SELECT id FROM moments WHERE digest = ?)"


class SearchIndex:
    """The pooled embeddings, the words and the measurements of the moments that are shown."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def rebuild(self, digest: str, moments: Sequence[Moment], geotags: Geotags) -> None:
        """Replaces all that is derived from some footage's moments."""
        self._run(f"DELETE FROM gists WHERE {_OF_FOOTAGE}", digest)
        intact = []
        for moment in moments:
            [stored] = self._run(f"SELECT {PICTURE_COLUMNS} FROM moments WHERE id = ?", moment.id)
            if pictures := vectors.unpack_pictures(*stored):
                intact.append((moment, pictures))
        embeddings = vectors.pool([pictures for _, pictures in intact])
        for (moment, pictures), pooled in zip(intact, embeddings, strict=False):
            packed = vectors.pack_pooled(pooled, pictures.close_ups)
            self._run("INSERT INTO gists VALUES (?, ?, ?, ?)", moment.id, *packed)
            statement = "INSERT INTO words (rowid, text, written, affirmed) VALUES (?, ?, ?, ?)"
            self._run(statement, moment.id, *_words(moment))
        self.rebuild_measurements(digest, moments, geotags)

    def rebuild_measurements(
        self, digest: str, moments: Sequence[Moment], geotags: Geotags
    ) -> None:
        """Replaces what a search can filter these moments on, and their flight on the map."""
        self._run(f"DELETE FROM measurements WHERE {_OF_FOOTAGE}", digest)
        clock = Clock.of(datetime.fromisoformat(geotags.filmed)) if geotags.filmed else (None, None)
        for moment in moments:
            motion, fix = moment.motion, moment.fix
            seen = (motion.camera, bool(motion.movers)) if motion else (None, None)
            logged = (fix.height, fix.speed) if fix else (None, None)
            way = [one.direction for one in way_between(geotags.fixes, moment.start, moment.end)]
            placed = _centre_and_reach(fix.place.direction, way) if fix else [None] * 4
            self._run(
                "INSERT INTO measurements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(moment.id, digest, moment.start, moment.end, moment.mark or UNMARKED),
                *(*seen, *logged, *clock, *placed),
            )
            for number, (begin, end) in enumerate(itertools.pairwise(way)):
                leg = moment.id, number, *begin, *map(operator.sub, end, begin)
                self._run("INSERT INTO legs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *leg)
        first = geotags.fixes[0].place if geotags.fixes else (None, None)
        outline = json.dumps(simplified(geotags.track)) if len(geotags.track) > 1 else None
        self._run("REPLACE INTO flights VALUES (?, ?, ?, ?, ?)", digest, clock[0], *first, outline)

    def fingerprint(self) -> tuple[int, int | None, int | None]:
        """Returns numbers that change when `shortlist_vectors` does, in a hundredth of its time."""
        return self._run("SELECT count(*), sum(id), sum(checksum) FROM gists")[0]

    def shortlist_vectors(self) -> tuple[Ids, Vectors]:
        """Returns every pooled embedding and close-up, after the ids of their moments."""
        ids, content = [], bytearray()
        query = "SELECT id, gist, vectors FROM gists ORDER BY id"
        for id, stored, count in self._connection.execute(query):
            ids += [id] * count
            content += stored
        shape = len(ids), -1 if ids else 0
        return np.array(ids, int), np.frombuffer(content, vectors.VECTOR).reshape(shape)

    def embeddings(self, id: int) -> tuple[str, Pictures | None, Vector | None] | None:
        """Returns a moment's digest, pictures and pooled embedding, with None for damaged ones."""
        for digest, checksum, pooled, count, *pictures in self._run(
            f"SELECT digest, gists.checksum, gist, vectors, {PICTURE_COLUMNS} FROM gists "
            "JOIN moments USING (id) WHERE id = ?",
            id,
        ):
            embedding = vectors.unpack_pooled(checksum, pooled, count)
            return digest, vectors.unpack_pictures(*pictures), embedding
        return None

    def full_text_matches(self, word: str, limit: int) -> Ids | None:
        """Returns the ids of the moments with any form of a word, or None if over `limit` do."""
        found = "FROM (SELECT rowid FROM words WHERE text MATCH ? LIMIT ?)"
        query = f"SELECT count(*), group_concat(rowid) {found}"  # One row is faster than many.
        [[count, ids]] = self._run(query, _quoted(word), limit + 1)
        return np.fromstring(ids or "", int, sep=",") if count <= limit else None

    def written_matches(self, words: Sequence[str], with_denials: bool) -> Ids:
        """Returns the moments of which a person wrote all these words, in any of their forms."""
        column = "written" if with_denials else "affirmed"
        query = f"SELECT group_concat(rowid) FROM words WHERE {column} MATCH ?"
        [[ids]] = self._run(query, " ".join(map(_quoted, words)) or '""')
        return np.fromstring(ids or "", int, sep=",")

    def passing(self, wanted: Filter) -> tuple[Ids, int]:
        """Returns the moments that pass a filter, and how many fail only for lack of a field."""
        test, values = wanted.as_sql()
        id_or_zero = f"CASE {test} WHEN TRUE THEN id WHEN FALSE THEN NULL ELSE 0 END"
        [[listed]] = self._run(f"SELECT group_concat({id_or_zero}) FROM measurements", *values)
        ids = np.fromstring(listed or "", int, sep=",")
        return ids[ids > 0], int(np.sum(ids == 0))


def _centre_and_reach(centre: Sequence[float], way: Sequence[Sequence[float]]) -> list[float]:
    return [*centre, max((math.dist(centre, corner) for corner in way), default=0.0)]


def _quoted(word: str) -> str:
    return '"{}"'.format(word.replace('"', '""'))


def _words(moment: Moment) -> tuple[str, str, str]:
    """Returns the columns of the table `words`."""
    written = "\n".join([moment.caption if moment.corrected else "", moment.note, moment.mark])
    answers = (_affirmed(question, one) for question, one in moment.answers.items())
    affirmed = without_denials(written)
    text = "\n".join(["" if moment.corrected else moment.caption, *answers, affirmed])
    return text, written, affirmed


def _affirmed(question: str, answer: Answer) -> str:
    """Returns the words for what an answer says is there. A bare yes takes the question's."""
    if _DENIAL.match(answer.text):
        return ""
    if answer.probability is None:
        return answer.text
    asked = understand(question)
    return "" if asked.is_negated else " ".join(asked.things)
