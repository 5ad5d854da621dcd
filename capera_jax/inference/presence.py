"""Scores whether SigLIP sees a thing in a picture.

SigLIP's own logit rises and falls with the kind of picture, for all phrases at once. So a phrase's
match is measured against those of many reference phrases with the same picture, as a z-score.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from capera_jax.inference.embedder import Embedder
from capera_jax.inference.reference_phrases import REFERENCE_PHRASES
from capera_jax.storage.cache import NamedArrays

Embeddings = Float[np.ndarray, "*count width"]
Embedding = Float[np.ndarray, " width"]


class Presence(NamedTuple):
    """Holds the embeddings of the reference phrases. All embeddings here are unit vectors."""

    references: Embeddings

    @classmethod
    def of(cls, embedder: Embedder, template: str = "{}") -> Self:
        """Embeds the reference phrases, each in the template, unless the cache has them."""
        return cls(embed_phrases(embedder, tuple(map(template.format, REFERENCE_PHRASES))))

    def scores(self, frames: Embeddings, phrases: Embeddings) -> Float[np.ndarray, "..."]:
        """Returns by how many standard deviations a phrase beats the references in each frame.

        The result has the leading axes of `phrases`, if any, and then those of `frames`.
        """
        cosines = frames @ self.references.T
        spread = cosines.std(axis=-1).clip(min=1e-6)
        return (np.inner(phrases, frames) - cosines.mean(axis=-1)) / spread


def embed_phrases(embedder: Embedder, phrases: tuple[str, ...]) -> Embeddings:
    """Returns the phrases' embeddings. The text tower is loaded only if the cache lacks them."""

    def embed() -> NamedArrays:
        return {"phrases": np.stack([embedder.text(phrase) for phrase in phrases])}

    return embedder.cache.arrays("phrases", embed, embedder.digest, phrases)["phrases"]
