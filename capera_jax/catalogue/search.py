"""Runs the `search` command, which ranks a catalogue's moments by how well they match a query."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from capera_jax.catalogue import opening
from capera_jax.catalogue.embedder_choice import embedder_of
from capera_jax.catalogue.records import FootageRecord, Moment
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.vectors import Vector, unit
from capera_jax.errors import printable, refuse_if
from capera_jax.pages.rendering import clock
from capera_jax.text.formats import as_json

# One frame alone matches by chance too often: adding the pooled embedding raised recall at 1 on
# MSR-VTT's val clips from 41.9 to 43.5. The pooled embedding alone would miss what shows briefly.
POOLED_WEIGHT = 2.0
# A caption with all of the query's words adds this. On the same clips, 0.05 gained nothing more.
WORD_WEIGHT = 0.02
COMMON_WORD = 5000  # A word in more captions, or in over half, tells little and is slow to list.
SHORTLIST = 100  # This many more moments than were asked for are scored frame by frame.
# Moments of one file whose frames have this cosine count once. In real drone clips, two halves of
# one event reached 0.96 in 20 of 21 cases, and neighbouring events reached 0.92 at most.
SAME_SHOT = 0.95
log = logging.getLogger(__name__)


class Hit(NamedTuple):
    """A moment that matches a query. `time` is that of the frame that matches best."""

    score: float
    time: float
    footage: FootageRecord
    moment: Moment


class _Candidate(NamedTuple):
    score: float
    time: float
    digest: str
    id: int
    appearance: Vector  # It is the mean of the moment's frames.


@jax.jit
def _cosines(
    query: Float[jax.Array, "1 width"], pooled: Float[jax.Array, "moments width"]
) -> Float[jax.Array, "1 moments"]:
    """Returns the cosines. In this form a CPU widens float16 as it reads, 20 times as fast."""
    return query @ pooled.astype(query.dtype).T


class Ranker:
    """Ranks the moments that a catalogue had when the ranker was made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids, stored = store.pooled_embeddings()
        self._pooled = jax.device_put(stored)
        self._damaged: set[str] = set()

    def best(self, query: str, embedding: Vector | jax.Array, top: int) -> list[Hit]:
        """Returns the `top` best hits. Pooled embeddings choose a shortlist, and frames rank it."""
        bonus = WORD_WEIGHT * self._word_overlap(query)
        embedding = np.asarray(embedding)
        coarse = np.asarray(_cosines(embedding[None], self._pooled))[0] + bonus
        count = top + SHORTLIST
        while True:  # Near-duplicates may fill a shortlist.
            shortlist = np.argpartition(-coarse, min(count, len(coarse)) - 1)[:count]
            with self._store.transaction():  # A run must not remove a moment once it is chosen.
                best = _distinct(self._rescore(sorted(shortlist), embedding, bonus), top)
                if len(best) == top or count >= len(coarse):
                    return self._hits(best)
            count *= 4

    def _word_overlap(self, query: str) -> Float[np.ndarray, " moments"]:
        """Returns the share of the query's words in each moment's text, weighted as in BM25."""
        overlap, total, count = np.zeros(len(self._ids), np.float32), 0.0, len(self._ids)
        for word in dict.fromkeys(re.findall(r"\w+", printable(query).lower())):
            ids = self._store.full_text_matches(word, limit=min(count // 2, COMMON_WORD))
            if ids is not None:
                rarity = math.log(1 + (count - len(ids) + 0.5) / (len(ids) + 0.5))
                overlap[np.isin(self._ids, ids)] += rarity
                total += rarity
        return overlap / (total or 1)

    def _rescore(
        self, rows: list[int], embedding: Vector, bonus: Float[np.ndarray, " moments"]
    ) -> list[_Candidate]:
        """Scores moments by their best frames, so that a brief sight in a long event is found."""
        candidates = []
        for row in rows:
            id = int(self._ids[row])
            if not (stored := self._store.embeddings(id)):  # A run may have removed it.
                continue
            digest, pictures, pooled = stored
            if pictures is None or pooled is None:
                self._warn_of_damage(digest)
                continue
            cosines = unit(pictures.frames + POOLED_WEIGHT * pooled) @ embedding
            score, time = float(cosines.max() + bonus[row]), float(pictures.times[cosines.argmax()])
            appearance = unit(pictures.frames.mean(axis=0))
            candidates.append(_Candidate(score, time, digest, id, appearance))
        return sorted(candidates, key=lambda candidate: -candidate.score)

    def _warn_of_damage(self, digest: str) -> None:
        if digest not in self._damaged:
            self._damaged.add(digest)
            log.warning(
                "Some stored frames of %s are damaged, and not searched. Index it to mend them.",
                printable(self._store.footage(digest)[0].path),
            )

    def _hits(self, best: Sequence[_Candidate]) -> list[Hit]:
        digests = {candidate.digest for candidate in best}
        footage = {digest: self._store.footage(digest)[0] for digest in digests}
        moments = {m.id: m for digest in digests for m in self._store.moments(digest)}
        return [Hit(c.score, c.time, footage[c.digest], moments[c.id]) for c in best]


def _distinct(candidates: Sequence[_Candidate], top: int) -> list[_Candidate]:
    """Returns the best `top` candidates, without near-duplicates from the same file."""
    kept: list[_Candidate] = []
    appearances: dict[str, list[Vector]] = {}
    for candidate in candidates:
        earlier = appearances.setdefault(candidate.digest, [])
        if len(kept) < top and all(candidate.appearance @ other < SAME_SHOT for other in earlier):
            kept.append(candidate)
            earlier.append(candidate.appearance)
    return kept


def search(
    folder: Path, queries: Sequence[str], top: int, weights: str | None
) -> Iterator[tuple[str, list[Hit]]]:
    """Yields each query with its best hits. `weights` may say where the catalogue's SigLIP lies."""
    refuse_if(not all(map(str.strip, queries)), "A query is empty. Say what to look for.")
    with opening.for_reading(folder) as catalogue:
        refuse_if(not catalogue.count_moments(), f"The catalogue in {folder} has no footage yet.")
        embedder = embedder_of(catalogue, weights)
        for query in queries:
            embedder.check(query)
        ranker = Ranker(catalogue)
        for query in queries:
            yield query, ranker.best(query, embedder.text(query), top)


def as_jsonl(query: str, hits: Sequence[Hit]) -> str:
    """Returns a line of JSON for each hit."""
    rows = (
        {"query": query, "rank": rank, "score": round(hit.score, 5)}
        | hit.moment.row(hit.footage.path)
        | {"time": round(hit.time, 3), "online": hit.footage.online}
        for rank, hit in enumerate(hits, 1)
    )
    return "\n".join(map(as_json, rows))


def as_text(query: str, hits: Sequence[Hit]) -> str:
    """Returns the query, and below it a numbered line for each hit."""
    lines = [f"{rank:>3}. {_format_hit(hit)}" for rank, hit in enumerate(hits, 1)]
    return "\n".join(map(printable, [query, *lines]))


def _format_hit(hit: Hit) -> str:
    moment = hit.moment
    span = f" [{clock(moment.start)} - {clock(moment.end)}]" if moment.end else ""
    place = " at {:.5f}, {:.5f}".format(*moment.place) if moment.place else ""
    caption = f": {moment.caption}" if moment.caption else ""
    offline = "" if hit.footage.online else " (offline)"
    answers = "".join(f" [{question} {answer}]" for question, answer in moment.answers.items())
    return f"{hit.score:.3f}  {hit.footage.path}{offline}{span}{place}{caption}{answers}"
