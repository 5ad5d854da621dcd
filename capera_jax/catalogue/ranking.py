"""How well moments match a query. docs/benchmarks.md has what each setting adds."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.records import Moment
from capera_jax.catalogue.store import Store
from capera_jax.errors import printable

Vector = Float[np.ndarray, " width"]

AROUND = 15.0  # Seconds on either side of a moment that count towards its gist.
GIST_WEIGHT = 2.0  # Beside a frame's 1. One frame alone matches by chance too often.
WORD_WEIGHT = 0.02  # What a caption with all of the query's words adds to a cosine.
COMMON_WORD = 5000  # A word in more captions, or in over half, tells little and is slow to list.
SHORTLIST = 100  # So many more than are asked for are chosen by gist, and judged frame by frame.
SAME_SHOT = 0.95  # Moments of one file whose frames have this cosine count once.


class Hit(NamedTuple):
    score: float
    path: Path
    moment: Moment


def unit(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def gists(
    times: Sequence[Sequence[float]], frames: Sequence[Float[np.ndarray, "frames width"]]
) -> Iterator[Vector]:
    """For each moment of a file, given its frames and their times: half it, half what is near."""
    all_times, all_frames = np.concatenate(times), np.concatenate(frames)
    for own_times, own in zip(times, frames, strict=True):
        near = (own_times[0] - AROUND <= all_times) & (all_times <= own_times[-1] + AROUND)
        yield unit(unit(own.mean(axis=0)) + unit(all_frames[near].mean(axis=0)))


@jax.jit
def _cosines(
    query: Float[jax.Array, "1 width"], gists: Float[jax.Array, "moments width"]
) -> Float[jax.Array, "1 moments"]:
    """In this form a CPU widens the gists as it reads them, which is 20 times as fast."""
    return query @ gists.astype(query.dtype).T


class Ranker:
    """Holds the gists of the moments that the catalogue had when it was made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids, stored = store.gists()
        self._gists = jax.device_put(stored)

    def best(self, query: str, embedding: Vector | jax.Array, top: int) -> list[Hit]:
        bonus = WORD_WEIGHT * self._share_said(query)
        embedding = np.asarray(embedding)
        rough = np.asarray(_cosines(embedding[None], self._gists))[0] + bonus
        count = top + SHORTLIST
        while True:  # Near-duplicates may fill a shortlist.
            shortlist = np.argpartition(-rough, min(count, len(rough)) - 1)[:count]
            hits = _distinct(self._judged(sorted(shortlist), embedding, bonus), top)
            if len(hits) == top or count >= len(rough):
                return hits
            count *= 4

    def _share_said(self, query: str) -> Float[np.ndarray, " moments"]:
        """Of the query's words, each weighted by its rarity as in BM25."""
        said, total, count = np.zeros(len(self._ids), np.float32), 0.0, len(self._ids)
        for word in dict.fromkeys(re.findall(r"\w+", printable(query).lower())):
            ids = self._store.saying(word, most=min(count // 2, COMMON_WORD))
            if ids is not None:
                rarity = math.log(1 + (count - len(ids) + 0.5) / (len(ids) + 0.5))
                said[np.isin(self._ids, ids)] += rarity
                total += rarity
        return said / (total or 1)

    def _judged(
        self, rows: list[int], embedding: Vector, bonus: Float[np.ndarray, " moments"]
    ) -> list[Hit]:
        """By their best frames, so that what shows for a few seconds of a long event is found."""
        hits = []
        for row in rows:
            if found := self._store.moment(int(self._ids[row])):  # A run may have removed it.
                path, moment = found
                cosines = unit(moment.frames + GIST_WEIGHT * moment.gist) @ embedding
                hits.append(Hit(float(cosines.max() + bonus[row]), path, moment))
        return sorted(hits, key=lambda hit: -hit.score)


def _distinct(hits: Sequence[Hit], top: int) -> list[Hit]:
    kept: list[Hit] = []
    looks: dict[Path, list[Vector]] = {}
    for hit in hits:
        look, earlier = unit(hit.moment.frames.mean(axis=0)), looks.setdefault(hit.path, [])
        if len(kept) < top and all(look @ other < SAME_SHOT for other in earlier):
            kept.append(hit)
            earlier.append(look)
    return kept
