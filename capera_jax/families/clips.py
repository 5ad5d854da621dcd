"""CapERA's models: each span is a clip by itself, and the backbone is frozen or trained."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event
from capera_jax.annotations.segments import Span
from capera_jax.batching import clips_per_device, fixed_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Item
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family, Flat, Stream, flatten
from capera_jax.metrics import published
from capera_jax.models import registry
from capera_jax.models.array_types import Variables
from capera_jax.models.clips import Centre, ClipEncoder, FrameFusion
from capera_jax.report import paper
from capera_jax.settings import Ignored, ignored_if
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.augment import Augmented
from capera_jax.training.step import Objective
from capera_jax.weights.backbones import RANDOM, load_variables

CENTRED_ON = 4096  # At most about so many clips' features.


class ClipFamily(Family):
    @property
    def fine_tuned(self) -> bool:
        return not self.settings.encoder.frozen

    def check(self) -> None:
        refuse_if(
            self.fine_tuned and self.settings.encoder.centre,
            "encoder.centre is for cached features, so it needs encoder.frozen=True.",
        )
        refuse_if(
            self.fine_tuned and self.parts.provenance.feature_width,
            f"{self.settings.data.source} holds features, so no backbone can be trained on it. "
            "Give a folder of videos, or set encoder.frozen=True.",
        )

    def ignored_fields(self) -> Ignored:
        ignored = super().ignored_fields() | self._ignored_row_spacing()
        ignored |= ignored_if(
            self.fine_tuned,
            "encoder.noise",
            "noise is added only to a frozen backbone's features",
            "use data.augment",
        )
        if _holds_fusion(self.encoder()):
            ignored.pop("decoder.width", None)  # The fusion has this width, whatever the decoder.
            return ignored
        if self.parts.inputs.per_frame:
            cause = f"the encoder of {self.group} has no temporal module"
        else:
            cause = f"the temporal module does not follow the backbone {self.settings.encoder.name}"
        return ignored | ignored_if(True, "temporal.*", cause) | self._ignored_dtype()

    def _ignored_row_spacing(self) -> Ignored:
        """A clip's frames are spread evenly over it, so only rows of features have a spacing."""
        settings = self.settings
        if settings.localiser.enabled or self.parts.provenance.feature_width:
            return {}
        # A clip that is a folder of frames plays at data.fps.
        reads_folders = settings.data.name == "folder" or settings.decode.frame_folders
        return ignored_if(
            True,
            "data.stride" if reads_folders else "data.stride data.fps",
            "this model spreads its frames evenly over each clip",
            "use data.frames",
        )

    def _ignored_dtype(self) -> Ignored:
        """Registered modules need not declare a dtype."""
        modules = (self.parts.decoder_class, type(self.parts.backbone))
        declared = any("dtype" in registry.defaults(module) for module in modules)
        is_read = declared or self.group or self.settings.localiser.enabled
        return ignored_if(not is_read, "dtype", "neither the backbone nor the decoder has a dtype")

    def encoder(self) -> nn.Module:
        return ClipEncoder(
            backbone=self.parts.backbone if self.fine_tuned else None,
            fusion=self._fusion() if self.parts.inputs.per_frame else None,
            centre=Centre() if self.settings.encoder.centre else None,
        )

    def _fusion(self) -> FrameFusion:
        width, temporal = self.settings.decoder.width, self.settings.temporal
        refuse_if(
            temporal.enabled and width % temporal.heads,
            "decoder.width must be a multiple of temporal.heads.",
        )
        return FrameFusion(
            width, temporal.enabled, temporal.heads, temporal.hidden, self.parts.dtype
        )

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        given = super().pretrained(model, vocabulary)
        if self.fine_tuned and self.parts.spec.weights != RANDOM:
            given |= as_trained_backbone(load_variables(self.parts.spec))
        return given

    def constants(self, training: Clips) -> Flat:
        if not self.settings.encoder.centre:
            return {}
        return centre_on(_some_features(training))

    def objective(self, plain: Objective) -> Objective:
        return Augmented(plain) if self.settings.data.augment else plain

    def layout(self, dataset: Dataset, split: str) -> Clips:
        clips, noise = self.parts.inputs.stored_clips(dataset, split), self.settings.encoder.noise
        if not noise or self.fine_tuned or split != "train" or not clips.items:
            return clips
        return replace(clips, noise=partial(_shifted, noise * _spread(_some_features(clips))))

    def blank_layout(self) -> Clips:
        event = Event(0, 1, ("",) * self.settings.train.captions)
        return Clips([Item(0, (event,))], lambda item: self.parts.inputs.blank_clip)

    def stream(self, footage: Any, spans: Sequence[Span], shards: int) -> Stream:
        with contextlib.closing(self.parts.inputs.clips(footage, spans)) as clips:
            yield from fixed_batches(clips, clips_per_device(), shards)

    @property
    def batches_across_files(self) -> bool:
        """A subclass with a `stream` of its own makes its inputs itself, a file at a time."""
        return type(self).stream is ClipFamily.stream

    def nearest_paper(self) -> paper.Paper | None:
        encoder, frames = self.settings.encoder, f"{self.settings.data.frames} frames"
        frames = frames if frames in published.CAPERA[3] else "8 frames"
        if encoder.name == "maxvit":
            fusion = "temporal" if self.settings.temporal.enabled else "concatenated"
            return paper.capera(2, f"{frames}, {fusion}")
        if encoder.name == "timesformer" and self.fine_tuned:
            return paper.capera(6, "fine-tuned")
        if encoder.name == "timesformer" and "howto100m" in encoder.weights.lower():
            return paper.capera(3, frames)
        return None


def _holds_fusion(module: object) -> bool:
    """Returns whether a `FrameFusion` is among a module's fields, at any depth."""
    if not isinstance(module, nn.Module):
        return False
    children = (getattr(module, name) for name in registry.defaults(type(module)))
    return isinstance(module, FrameFusion) or any(map(_holds_fusion, children))


def _some_features(clips: Clips) -> Float[np.ndarray, "rows width"]:
    sample = clips.items[:: math.ceil(len(clips.items) / CENTRED_ON)]
    return np.concatenate([clips.read(item) for item in sample])


def _spread(rows: Float[np.ndarray, "rows width"]) -> np.float32:
    return np.sqrt(rows.var(axis=0).mean())


def _shifted(
    deviation: np.float32, clip: Float[np.ndarray, "tokens width"], rng: np.random.Generator
) -> Float[np.ndarray, "tokens width"]:
    """All tokens get the same noise, since the model would average their own away."""
    return clip + deviation * rng.standard_normal(clip.shape[-1], np.float32)


def as_trained_backbone(variables: Variables) -> Flat:
    """A backbone's variables, at their paths in a model that trains it."""
    return flatten({name: {"encoder": {"backbone": tree}} for name, tree in variables.items()})


def centre_on(rows: Float[np.ndarray, "rows width"], module: str = "encoder") -> Flat:
    """The constants of a module's `Centre`."""
    return {
        f"constants/{module}/centre/mean": rows.mean(axis=0),
        f"constants/{module}/centre/deviation": _spread(rows) or np.float32(1),
    }
