"""Scores captions without references, by how well SigLIP matches them with their frames.

This is CLIPScore (Hessel et al., 2021) on TorchMetrics' scale, with SigLIP in CLIP's place.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.embedder_choice import open_embedder
from capera_jax.catalogue.vectors import Vectors, unit
from capera_jax.config.privacy import public_value
from capera_jax.data import sentences
from capera_jax.data.datasets import Split
from capera_jax.data.event_embeddings import EventEmbeddings, spans_of
from capera_jax.errors import first_few
from capera_jax.inference.embedder import Embedder
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.significance import paired_mean_test

log = logging.getLogger(__name__)


def siglip_scores(events: Vectors, captions: Vectors) -> Float[np.ndarray, " count"]:
    """Returns 100 times the cosine of each pair of unit vectors, or 0 where that is negative."""
    return 100 * np.maximum((events * captions).sum(axis=-1, dtype=np.float64), 0)


@dataclass(frozen=True)
class SiglipScorer:
    """Scores captions with one SigLIP."""

    embedder: Embedder
    name: str  # It is the hub id, and never a private path.

    @classmethod
    def of(cls, weights: str, cache_dir: str) -> Self:
        """Opens the SigLIP of a hub id or a folder, and downloads it if need be."""
        embedder = open_embedder(weights, cache_dir, "float32")  # All machines then give one score.
        return cls(embedder, public_value("encoder.weights", weights))

    def scores(
        self, split: Split, title: str, predictions: Sequence[Prediction], blind: str | None
    ) -> dict[str, Any] | None:
        """Returns the mean scores of the predictions, their references and any blind sentence.

        `predictions` has every event of its videos, in the split's order. All hosts must call this.
        It returns None if no video can be read.
        """
        by_video = self._embed_events(split, title, {p.id for p in predictions})
        if not (predictions := [p for p in predictions if p.id in by_video]):
            return None
        events = np.concatenate(list(by_video.values()))

        def score(texts: Sequence[str], rows: Vectors = events) -> Float[np.ndarray, " count"]:
            return siglip_scores(rows, sentences.embed_with(self.embedder, texts))

        ours, videos = score([p.caption for p in predictions]), [p.id for p in predictions]
        # Each event counts once, however many references it has.
        counts = np.array([len(p.event.captions) for p in predictions])
        texts = [caption for p in predictions for caption in p.event.captions]
        references = score(texts, events.repeat(counts, axis=0))
        scores: dict[str, Any] = {
            "model": float(ours.mean()),
            "references": float(np.average(references, weights=1 / counts.repeat(counts))),
        }
        if blind is not None:
            baseline = score([blind])
            scores["blind"] = float(baseline.mean())
            if len(by_video) > 1:
                scores["over_blind"] = paired_mean_test(np.stack([baseline, ours]), videos)
        return scores | {"count": len(predictions), "embedder": self.name}

    def _embed_events(self, split: Split, title: str, ids: set[str]) -> dict[str, Vectors]:
        """Returns the unit mean of each event's frames, for each video that can be read."""
        videos = {i: video for i, video in enumerate(split.examples) if video.id in ids}
        spans = {index: spans_of(video) for index, video in videos.items()}
        embedded = EventEmbeddings.of(self.embedder, split, spans, title)
        if errors := [error.removesuffix(".") for error in embedded.failed.values()]:
            log.warning("The SigLIP score leaves out what cannot be read: %s.", first_few(errors))

        def means(index: int) -> Vectors:
            frames = (np.vstack([own.frames for own, _ in clip]) for clip in embedded.clips(index))
            return unit(np.stack([own.mean(axis=0) for own in frames]))

        return {video.id: means(i) for i, video in videos.items() if i not in embedded.failed}
