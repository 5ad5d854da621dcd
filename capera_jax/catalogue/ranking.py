"""Ranks a catalogue's moments by how well they match a query."""

import logging
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.matching import Matcher
from capera_jax.catalogue.records import Match as Hit
from capera_jax.catalogue.records import Pictures
from capera_jax.catalogue.search_index import Ids
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.vectors import Vector, unit
from capera_jax.errors import printable
from capera_jax.inference.presence import Presence

# A caption with all of the query's words adds this. On MSR-VTT's val, 0.05 gained no more.
WORD_WEIGHT = 0.02
COMMON_WORD = 5000  # A word in more captions, or in over half, tells little and is slow to list.
SHORTLIST = 100  # This many more moments than were asked for are scored frame by frame.
# Moments of one file whose frames have this cosine count once. In real drone clips, two halves of
# one event reached 0.96 in 20 of 21 cases, and neighbouring events reached 0.92 at most.
SAME_SHOT = 0.95
log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    score: float
    time: float
    digest: str
    id: int
    pictures: Pictures


@jax.jit
def _cosines(
    query: Float[jax.Array, "1 width"], pooled: Float[jax.Array, "moments width"]
) -> Float[jax.Array, "1 moments"]:
    """Returns the cosines. In this form a CPU widens float16 as it reads, 20 times as fast."""
    return query @ pooled.astype(query.dtype).T


class Ranker:
    """Ranks the moments that a catalogue had when the ranker was made."""

    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._index = store, store.search_index
        self._ids, stored = self._index.shortlist_vectors()  # An id repeats for each close-up.
        self._vectors, self._count = jax.device_put(stored), len(np.unique(self._ids))
        self._matcher = Matcher(presence, self._count)
        self._damaged: set[str] = set()

    def best(
        self, query: str, embedding: Vector | jax.Array, top: int, among: Ids | None = None
    ) -> list[Hit]:
        """Returns the `top` best hits, of all moments or of those `among` some.

        Pooled embeddings and close-ups choose a shortlist, and frames rank it.
        """
        rows = np.arange(len(self._ids))
        if among is not None:
            rows = rows[np.isin(self._ids, among)]
        if not rows.size:
            return []
        overlap, embedding = self._word_overlap(query), np.asarray(embedding)
        cosines = np.asarray(_cosines(embedding[None], self._vectors))[0]
        coarse, count = (cosines + WORD_WEIGHT * overlap)[rows], top + SHORTLIST
        while True:  # Near-duplicates may fill a shortlist.
            chosen = np.sort(rows[np.argpartition(-coarse, min(count, len(rows)) - 1)[:count]])
            shortlist = {int(self._ids[row]): float(overlap[row]) for row in chosen}
            with self._store.snapshot():  # A run must not remove a moment once it is chosen.
                best = _distinct(self._rescore(shortlist, embedding), top)
                if len(best) == top or count >= len(rows):
                    return self._hits(best, embedding)
            count *= 4

    def _word_overlap(self, query: str) -> Float[np.ndarray, " rows"]:
        """Returns the share of the query's words in each moment's text, weighted as in BM25."""
        overlap, total, count = np.zeros(len(self._ids), np.float32), 0.0, self._count
        for word in dict.fromkeys(re.findall(r"\w+", printable(query).lower())):
            ids = self._index.full_text_matches(word, limit=min(count // 2, COMMON_WORD))
            if ids is not None:
                rarity = math.log(1 + (count - len(ids) + 0.5) / (len(ids) + 0.5))
                overlap[np.isin(self._ids, ids)] += rarity
                total += rarity
        return overlap / (total or 1)

    def _rescore(self, overlaps: dict[int, float], embedding: Vector) -> list[_Candidate]:
        """Scores moments by their best frames, so that a brief sight in a long event is found."""
        candidates = []
        for id, overlap in overlaps.items():
            if not (stored := self._index.embeddings(id)):  # A run may have removed it.
                continue
            digest, pictures, pooled = stored
            if pictures is None or pooled is None:
                self._warn_of_damage(digest)
                continue
            cosines = self._matcher.cosines([(pictures, pooled)], embedding[None])[:, 0]
            times, _ = pictures.with_close_ups()
            score, time = float(cosines.max()) + WORD_WEIGHT * overlap, times[cosines.argmax()]
            candidates.append(_Candidate(score, float(time), digest, id, pictures))
        return sorted(candidates, key=lambda candidate: -candidate.score)

    def _warn_of_damage(self, digest: str) -> None:
        if digest not in self._damaged:
            self._damaged.add(digest)
            log.warning(
                "Some stored frames of %s are damaged, and not searched. Index it to mend them.",
                printable(self._store.footage(digest)[0].path),
            )

    def _hits(self, best: Sequence[_Candidate], embedding: Vector) -> list[Hit]:
        def confident(candidate: _Candidate) -> bool:
            _, frames = candidate.pictures.with_close_ups()
            return bool(np.any(self._matcher.shows(frames, embedding[None])))

        digests = {candidate.digest for candidate in best}
        footage = {digest: self._store.footage(digest)[0] for digest in digests}
        moments = {m.id: m for digest in digests for m in self._store.moments(digest)}
        return [Hit(c.score, c.time, confident(c), footage[c.digest], moments[c.id]) for c in best]


def _distinct(candidates: Sequence[_Candidate], top: int) -> list[_Candidate]:
    """Returns the best `top` candidates, without near-duplicates from the same file."""
    kept: list[_Candidate] = []
    appearances: dict[str, list[Vector]] = {}
    for candidate in candidates:
        if len(kept) == top:
            break
        earlier = appearances.setdefault(candidate.digest, [])
        appearance = unit(candidate.pictures.frames.mean(axis=0))
        if all(appearance @ other < SAME_SHOT for other in earlier):
            kept.append(candidate)
            earlier.append(appearance)
    return kept
