"""A clip captioner that learns from captions alone, through SigLIP's text tower."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Item
from capera_jax.errors import refuse_if
from capera_jax.families.clips import ClipFamily, centre_on
from capera_jax.families.family import Flat
from capera_jax.features.sentences import Embedding, embed
from capera_jax.models.text_only import TextOnlyEncoder
from capera_jax.settings import FamilyOptions, Ignored, Reason
from capera_jax.weights.backbones import RANDOM

CAPTIONS = "constants/encoder/captions"


class TextOnlyOptions(FamilyOptions):
    adjustable = ("temperature",)

    noise: NonNegativeFloat = 0.5
    temperature: PositiveFloat = 0.01


class TextOnlyFamily(ClipFamily):
    group, Options = "text_only", TextOnlyOptions
    opens_training_media = False
    not_inherited = (CAPTIONS,)

    def check(self) -> None:
        encoder = self.settings.encoder
        refuse_if(
            encoder.name != "siglip" or encoder.weights == RANDOM or self.fine_tuned,
            "text_only needs a frozen, pretrained encoder.name=siglip.",
        )
        refuse_if(self.settings.self_critical.steps, "text_only has no self_critical stage.")
        refuse_if(
            self.settings.localiser.enabled, "text_only sees no video to train a localiser on."
        )
        refuse_if(
            self.parts.provenance.feature_width,
            f"{self.settings.data.source} holds features, and text_only is scored on video.",
        )

    def ignored_fields(self) -> Ignored:
        return super().ignored_fields() | {
            "encoder.centre": Reason("text_only always centres its inputs"),
            "encoder.noise": Reason("text_only trains on no clip", "use text_only.noise"),
            "train.captions": Reason("text_only takes each caption as an example of its own"),
        }

    def encoder(self) -> TextOnlyEncoder:
        return TextOnlyEncoder(self.parts.provenance.captions, self.options.temperature)

    def constants(self, training: Clips) -> Flat:
        embeddings = np.concatenate([training.read(item) for item in training.items])
        return {CAPTIONS: embeddings} | centre_on(embeddings)

    def layout(self, dataset: Dataset, split: str) -> Clips:
        """In training each caption is an item, and its own noisy embedding stands for the clip."""
        if split != "train":
            return super().layout(dataset, split)
        items = [
            Item(index, (replace(event, captions=(caption,)),))
            for index, example in enumerate(dataset.splits[split].examples)
            for event in example.events
            for caption in event.captions
        ]

        def text(item: Item) -> str:
            return item.events[0].captions[0]

        parts = self.parts
        embeddings = embed([text(item) for item in items], parts.spec, parts.dtype, parts.cache_dir)
        return Clips(items, lambda item: embeddings[text(item)], partial(noisy, self.options.noise))


def noisy(length: float, embedding: Embedding, rng: np.random.Generator) -> Embedding:
    """Adds noise of about this length to an embedding of length 1."""
    noise = rng.standard_normal(embedding.shape, np.float32)
    return embedding + length * embedding.size**-0.5 * noise


FAMILY = TextOnlyFamily
