"""The backbone, inputs, decoder and localiser that the settings name, for any family to use."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from capera_jax.config.provenance import Provenance
from capera_jax.config.settings import Settings
from capera_jax.errors import InputError
from capera_jax.families.inputs import FeatureInputs, Inputs, VideoInputs
from capera_jax.media.sampling import Sampling
from capera_jax.models import backbones, registry
from capera_jax.models.backbone import Backbone
from capera_jax.models.backbones import BackboneSpec
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.localiser.model import Localiser
from capera_jax.nn.precision import compute_dtype, precision
from capera_jax.nn.quantisation import narrowed
from capera_jax.nn.variables import Variables
from capera_jax.storage import files
from capera_jax.storage.cache import Cache
from capera_jax.weights.saved import read_arrays, to_float32
from capera_jax.weights.tensors import RANDOM

log = logging.getLogger(__name__)


def backbone_spec(settings: Settings) -> BackboneSpec:
    """Returns what identifies the backbone of these settings and its weights."""
    encoder = settings.encoder
    # Runs that differ only in their seed share a frozen backbone's features, even a random one's.
    seed = 0 if encoder.frozen else settings.seed
    return BackboneSpec(encoder.name, encoder.weights, settings.data.frames, encoder.sizes, seed)


class Components:
    """Builds each part of a model when it is first needed."""

    def __init__(
        self, settings: Settings, provenance: Provenance, saved_backbone: Path | None
    ) -> None:
        """`saved_backbone` is the file in which a workdir or an export may hold frozen weights."""
        self.settings, self.provenance, self._saved = settings, provenance, saved_backbone
        weights = provenance.source(settings.encoder.weights)
        self.spec = replace(backbone_spec(settings), weights=weights)
        self.cache_dir = files.location(settings.cache_dir)
        self.decoder_class = registry.find("decoder", settings.decoder.name)

    @property
    def dtype(self) -> Any:
        """The dtype of the arithmetic. Parameters are always float32."""
        return compute_dtype(self.settings.dtype)

    @property
    def precision(self) -> str:
        """The name of the type in which frozen kernels are multiplied, which may be "int8"."""
        return precision(self.settings.dtype)

    @cached_property
    def backbone(self) -> Any:
        """The visual backbone's Flax module."""
        remat = self.settings.train.remat and not self.settings.encoder.frozen
        return backbones.make_backbone(self.spec, self.dtype, remat)

    @cached_property
    def frozen(self) -> FrozenBackbone | None:
        """The backbone with fixed weights, or None if it is trained or features are supplied."""
        if self.provenance.feature_width or not self.settings.encoder.frozen:
            return None
        return FrozenBackbone(self.backbone, lambda: self.backbone_variables(self.precision))

    @cached_property
    def inputs(self) -> Inputs:
        """How footage or supplied features become the encoder's inputs."""
        data = self.settings.data
        if width := self.provenance.feature_width:
            return FeatureInputs(width, data.frames, data.fps, data.stride)
        size = self.backbone.image_size
        resample = self.provenance.resample or getattr(self.backbone, "resample", "bilinear")
        tokens, width = backbones.output_shape(self.spec)
        if self.frozen:
            blank_clip = np.zeros((tokens, width), np.float32)
        else:
            blank_clip = np.zeros((data.frames, size, size, 3), np.uint8)
        return VideoInputs(
            sampling=Sampling(data.frames, size, resample, data.fps, data.stride),
            backbone=self.frozen,
            blank_clip=blank_clip,
            per_frame=getattr(self.backbone, "per_frame", False),
        )

    @property
    def localiser(self) -> Localiser | None:
        """The module that finds events, or None if it is not enabled."""
        fields = self.settings.localiser
        if not fields.enabled:
            return None
        return Localiser(
            fields.width, fields.layers, fields.dropout, fields.feature_dropout, self.dtype
        )

    @property
    def row_width(self) -> int:
        """The width of one row of features."""
        return self.inputs.blank_clip.shape[-1]

    def decoder(self, vocabulary_size: int, encoder: nn.Module, inputs: Any) -> nn.Module:
        """Returns the decoder, with enough positions for what this encoder makes of `inputs`."""
        fields = self.settings.decoder
        offered = {
            "vocabulary": vocabulary_size,
            "width": fields.width,
            "layers": fields.layers,
            "heads": fields.heads,
            "embedding_width": fields.embedding,
            "dropout": fields.dropout,
            "feed_context": fields.feed_context,
            "dtype": self.dtype,
        }
        if "positions" in registry.defaults(self.decoder_class):
            offered["positions"] = self._longest_context(encoder, inputs) + fields.max_tokens
        return registry.construct(self.decoder_class, offered)

    def _longest_context(self, encoder: nn.Module, inputs: Any) -> int:
        usual_length = self.settings.data.frames + 1
        if isinstance(encoder, ClipEncoder) and isinstance(encoder.backbone, Backbone):
            return usual_length  # Tracing one of our own backbones would take seconds.
        (contexts, _), _ = jax.eval_shape(encoder.init_with_output, jax.random.key(0), inputs, None)
        return max(contexts.shape[1], usual_length)

    def weights_digest(self) -> str:
        """Returns the digest of the backbone's weights, as they now lie on the disk."""
        return backbones.weights_digest(self.spec, Cache(self.cache_dir))

    def check_weights(self) -> None:
        """Refuses backbone weights whose digest is not the one that the run recorded."""
        if self.weights_digest() != self.provenance.weights_digest:
            raise InputError(
                f"{self.spec.weights} are not the weights that this model was trained on.\n"
                "Say where those lie with --config.encoder.weights=PATH, or name their commit on "
                "the hub, as in --config.encoder.weights=owner/name@commit"
            )

    def backbone_variables(self, precision: str = "float32") -> Variables:
        """Returns the frozen backbone's variables, with its kernels in this precision."""
        if self._saved and self._saved.exists():
            if self.spec.weights == RANDOM:
                log.warning("This model's backbone has RANDOM weights, not pretrained ones.")
            kernels = getattr(self.backbone, "kernels", {})
            return narrowed(to_float32(read_arrays(self._saved)), kernels, precision)
        self.check_weights()
        return backbones.converted_variables(self.spec, precision, Cache(self.cache_dir))

    @property
    def has_rounded_backbone(self) -> bool:
        """Whether the frozen weights come from an export that stored them in bfloat16."""
        return self.provenance.rounded and self._saved is not None and self._saved.exists()
