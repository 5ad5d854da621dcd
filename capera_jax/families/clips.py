"""CapERA's models, which caption each span as a clip, with a frozen or a trained backbone."""

from typing import Any

import flax.linen as nn
import numpy as np

from capera_jax.config.settings import Ignored, ignored_if
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family, Flat, flatten
from capera_jax.models import registry
from capera_jax.models.backbones import load_variables
from capera_jax.models.clips import Centre, ClipEncoder, FrameFusion
from capera_jax.nn.variables import Variables
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.tensors import RANDOM


class ClipFamily(Family):
    """The family of models that caption each clip by itself. It is the default."""

    @property
    def fine_tuned(self) -> bool:
        """Whether the backbone is trained as a part of the encoder."""
        return not self.settings.encoder.frozen

    def check(self) -> None:
        """Refuses to train a backbone together with options that need fixed features."""
        refuse_if(
            self.fine_tuned and self.settings.encoder.centre,
            "encoder.centre is for cached features, so it needs encoder.frozen=True.",
        )
        refuse_if(
            self.fine_tuned and self.components.provenance.feature_width,
            f"{self.settings.data.source} holds features, so no backbone can be trained on it. "
            "Give a folder of videos, or set encoder.frozen=True.",
        )

    def ignored_fields(self) -> Ignored:
        """Adds the fields of a temporal module that is absent, and those for rows of features."""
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
        if self.components.inputs.per_frame:
            cause = f"the encoder of {self.group} has no temporal module"
        else:
            cause = f"the temporal module does not follow the backbone {self.settings.encoder.name}"
        return ignored | ignored_if(True, "temporal.*", cause) | self._ignored_dtype()

    def _ignored_row_spacing(self) -> Ignored:
        """A clip's frames are spread evenly over it, so only rows of features have a spacing."""
        settings = self.settings
        if settings.localiser.enabled or self.components.provenance.feature_width:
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
        """Returns dtype if no module reads it. A registered module need not declare one."""
        modules = (self.components.decoder_class, type(self.components.backbone))
        declared = any("dtype" in registry.defaults(module) for module in modules)
        is_read = declared or self.group or self.settings.localiser.enabled
        return ignored_if(not is_read, "dtype", "neither the backbone nor the decoder has a dtype")

    def encoder(self) -> nn.Module:
        """Returns an encoder with whichever of a backbone, a fusion and a centring it needs."""
        return ClipEncoder(
            backbone=self.components.backbone if self.fine_tuned else None,
            fusion=self._fusion() if self.components.inputs.per_frame else None,
            centre=Centre() if self.settings.encoder.centre else None,
        )

    def _fusion(self) -> FrameFusion:
        width, temporal = self.settings.decoder.width, self.settings.temporal
        refuse_if(
            temporal.enabled and width % temporal.heads,
            "decoder.width must be a multiple of temporal.heads.",
        )
        return FrameFusion(
            width, temporal.enabled, temporal.heads, temporal.hidden, self.components.dtype
        )

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        """Adds the pretrained weights of a backbone that is fine-tuned."""
        given = super().pretrained(model, vocabulary)
        if self.fine_tuned and self.components.spec.weights != RANDOM:
            given |= as_trained_backbone(load_variables(self.components.spec))
        return given

    def blank_inputs(self) -> np.ndarray:
        """Returns a batch of one clip, as zeros."""
        return self.components.inputs.blank_clip[None]


def _holds_fusion(module: object) -> bool:
    """Returns whether a `FrameFusion` is among a module's fields, at any depth."""
    if not isinstance(module, nn.Module):
        return False
    children = (getattr(module, name) for name in registry.defaults(type(module)))
    return isinstance(module, FrameFusion) or any(map(_holds_fusion, children))


def as_trained_backbone(variables: Variables) -> Flat:
    """Returns a backbone's variables at the paths that they have in a model that trains it."""
    return flatten({name: {"encoder": {"backbone": tree}} for name, tree in variables.items()})
