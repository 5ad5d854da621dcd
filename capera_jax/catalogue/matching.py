"""Scores the frames and close-ups of moments against queries, for `search` and for `recall`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from capera_jax.catalogue.confidence import is_confident
from capera_jax.catalogue.records import Pictures
from capera_jax.catalogue.vectors import Vector, Vectors, unit
from capera_jax.inference.presence import Presence

# One frame alone matches by chance too often: adding the pooled embedding raised recall at 1 on
# MSR-VTT's val clips from 41.9 to 43.5. The pooled embedding alone would miss what shows briefly.
POOLED_WEIGHT = 2.0
# A close-up shows what the pooled embedding is too coarse to hold, so it gets far less of that.
CLOSE_UP_POOLED_WEIGHT = 0.5


@dataclass(frozen=True)
class PictureMatcher:
    """Matches the pictures of moments with unit embeddings of other pictures."""

    bar: float  # A frame with this cosine counts as showing the same kind of scene.

    def cosines(
        self, moments: Iterable[tuple[Pictures, Vector]], queries: Vectors
    ) -> Float[np.ndarray, "pictures queries"]:
        """Returns the rows of `Matcher.cosines`. Nothing is pooled, so a frame matches itself."""
        return np.vstack([pictures.with_close_ups()[1] for pictures, _ in moments]) @ queries.T

    def shows(self, frames: Vectors, queries: Vectors) -> Bool[np.ndarray, "queries frames"]:
        """Returns whether each frame probably shows the kind of scene that each query shows."""
        return queries @ frames.T >= self.bar


@dataclass(frozen=True)
class Matcher:
    """Matches the pictures of a collection of so many moments with unit embeddings of queries."""

    presence: Presence
    moments: int

    def cosines(
        self, moments: Iterable[tuple[Pictures, Vector]], queries: Vectors
    ) -> Float[np.ndarray, "pictures queries"]:
        """Returns a row for each frame, and then for each close-up, of each of the moments.

        Each moment comes with its pooled embedding. A close-up that does not count has -inf.
        """
        views: list[Vector] = []
        crops: dict[int, Vector] = {}
        for pictures, pooled in moments:
            views += list(pictures.frames + POOLED_WEIGHT * pooled)
            for _, crop in pictures.close_ups:
                crops[len(views)] = crop
                views.append(crop + CLOSE_UP_POOLED_WEIGHT * pooled)
        cosines = unit(np.stack(views)) @ queries.T
        if rows := list(crops):
            # A blurred crop is a little like everything, so it would win for what is not there.
            shown = np.transpose(self.shows(np.stack(list(crops.values())), queries))
            cosines[rows] = np.where(shown, cosines[rows], -np.inf)
        return cosines

    def shows(self, frames: Vectors, queries: Vectors) -> Bool[np.ndarray, "queries frames"]:
        """Returns whether each frame probably shows what each query describes."""
        return is_confident(self.presence.scores(frames, queries), self.moments)
