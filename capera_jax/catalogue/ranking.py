"""Ranks a catalogue's moments by how well they match a query."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.corrections import without_denials
from capera_jax.catalogue.lookup import with_footage
from capera_jax.catalogue.matching import Matcher, PictureMatcher
from capera_jax.catalogue.records import Match, Pictures
from capera_jax.catalogue.search_index import Ids
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.vectors import Vector, unit
from capera_jax.errors import printable

# A caption with all of the query's words adds this. On MSR-VTT's val, 0.05 gained no more.
WORD_WEIGHT = 0.02
WRITTEN_WEIGHT = 1.0  # A person's words add this, which is more than SigLIP's cosines differ by.
SMALL_WORDS = frozenset(  # What a person wrote matches a query without having these.
    "a an and are at by for from in is of on over some that the there to with".split()  # noqa: SIM905
)
COMMON_WORD = 5000  # A word in more captions, or in over half, tells little and is slow to list.
SHORTLIST = 100  # This many more moments than were asked for are scored frame by frame.
# Moments of one file whose frames have this cosine count once. In real drone clips, two halves of
# one event reached 0.96 in 20 of 21 cases, and neighbouring events reached 0.92 at most.
SAME_SHOT = 0.95
log = logging.getLogger(__name__)


class Query(NamedTuple):
    """What is looked for: a unit embedding, any words that gave it, and how it matches frames."""

    embedding: Any  # JAX may still be computing it.
    matcher: Matcher | PictureMatcher
    words: str = ""
    excluded: int | None = None  # A moment is not offered as being like itself.


class _Candidate(NamedTuple):
    score: float
    time: float
    digest: str
    id: int
    pictures: Pictures
    is_written: bool  # Whether a person wrote of it what the query says.


@jax.jit
def _cosines(
    query: Float[jax.Array, "1 width"], pooled: Float[jax.Array, "moments width"]
) -> Float[jax.Array, "1 moments"]:
    """Returns the cosines. In this form a CPU widens float16 as it reads, 20 times as fast."""
    return query @ pooled.astype(query.dtype).T


class Ranker:
    """Ranks the moments that a catalogue had when the ranker was made."""

    def __init__(self, store: Store) -> None:
        with store.snapshot():
            self.fingerprint = store.search_index.fingerprint()
            self._ids, stored = store.search_index.shortlist_vectors()  # An id for each vector.
        self._vectors, self.count = jax.device_put(stored), self.fingerprint[0]
        self._damaged: set[str] = set()

    def cosines(self, embedding: Vector) -> Float[np.ndarray, " rows"]:
        """Returns an embedding's cosine with each pooled embedding and each close-up."""
        return np.asarray(_cosines(embedding[None], self._vectors))[0]

    def best(self, store: Store, query: Query, top: int, among: Ids | None = None) -> list[Match]:
        """Returns the `top` best matches, of all moments or of those `among` some.

        Pooled embeddings and close-ups choose a shortlist, and frames rank it.
        """
        is_wanted = self._ids != query.excluded
        if among is not None:
            is_wanted &= np.isin(self._ids, among)
        if not (rows := np.flatnonzero(is_wanted)).size:
            return []
        is_written = np.isin(self._ids, _written_matches(store, query.words))
        bonus = WORD_WEIGHT * self._word_overlap(store, query.words) + WRITTEN_WEIGHT * is_written
        query = query._replace(embedding=np.asarray(query.embedding))
        coarse, count = (self.cosines(query.embedding) + bonus)[rows], top + SHORTLIST
        while True:  # Near-duplicates may fill a shortlist.
            chosen = np.sort(rows[np.argpartition(-coarse, min(count, len(rows)) - 1)[:count]])
            shortlist = {int(self._ids[row]): float(bonus[row]) for row in chosen}
            with store.snapshot():  # A run must not remove a moment once it is chosen.
                best = _distinct(self._rescore(store, shortlist, query), top)
                if len(best) == top or count >= len(rows):
                    return _matches(store, best, query)
            count *= 4

    def _word_overlap(self, store: Store, words: str) -> Float[np.ndarray, " rows"]:
        """Returns the share of the query's words in each moment's text, weighted as in BM25."""
        overlap, total, count = np.zeros(len(self._ids), np.float32), 0.0, self.count
        for word in _split(words):
            ids = store.search_index.full_text_matches(word, limit=min(count // 2, COMMON_WORD))
            if ids is not None:
                rarity = math.log(1 + (count - len(ids) + 0.5) / (len(ids) + 0.5))
                overlap[np.isin(self._ids, ids)] += rarity
                total += rarity
        return overlap / (total or 1)

    def _rescore(self, store: Store, bonuses: dict[int, float], query: Query) -> list[_Candidate]:
        """Scores moments by their best frames, so that a brief sight in a long event is found."""
        candidates = []
        for id, bonus in bonuses.items():
            if not (stored := store.search_index.embeddings(id)):  # A run may have removed it.
                continue
            digest, pictures, pooled = stored
            if pictures is None or pooled is None:
                self._warn_of_damage(store, digest)
                continue
            cosines = query.matcher.cosines([(pictures, pooled)], query.embedding[None])[:, 0]
            times, _ = pictures.with_close_ups()
            score, time = float(cosines.max()) + bonus, float(times[cosines.argmax()])
            is_written = bonus >= WRITTEN_WEIGHT
            candidates.append(_Candidate(score, time, digest, id, pictures, is_written))
        return sorted(candidates, key=lambda candidate: -candidate.score)

    def _warn_of_damage(self, store: Store, digest: str) -> None:
        if digest not in self._damaged:
            self._damaged.add(digest)
            log.warning(
                "Some stored frames of %s are damaged, and not searched. Index it to mend them.",
                printable(store.footage(digest)[0].path),
            )


def _split(words: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", printable(words).lower())))


def _written_matches(store: Store, words: str) -> Ids:
    """Returns the moments of which a person wrote all that a query says."""
    telling = [word for word in _split(words) if word not in SMALL_WORDS]
    return store.search_index.written_matches(telling, without_denials(words) != words)


def _matches(store: Store, best: Sequence[_Candidate], query: Query) -> list[Match]:
    def confident(candidate: _Candidate) -> bool:
        _, frames = candidate.pictures.with_close_ups()
        shows = query.matcher.shows(frames, query.embedding[None])
        return candidate.is_written or bool(np.any(shows))

    found = with_footage(store, [(candidate.digest, candidate.id) for candidate in best])
    return [Match(c.score, c.time, confident(c), *own) for c, own in zip(best, found, strict=True)]


def _distinct(candidates: Sequence[_Candidate], top: int) -> list[_Candidate]:
    """Returns the best `top` candidates, without near-duplicates from the same file."""
    kept: list[_Candidate] = []
    appearances: dict[str, list[Vector]] = {}
    for candidate in candidates:
        if len(kept) == top:
            break
        earlier = appearances.setdefault(candidate.digest, [])
        appearance = unit(candidate.pictures.frames.mean(axis=0))
        if candidate.is_written or all(appearance @ other < SAME_SHOT for other in earlier):
            kept.append(candidate)
            earlier.append(appearance)
    return kept
