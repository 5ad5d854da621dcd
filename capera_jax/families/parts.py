"""What families build with: the backbone, inputs, decoder and localiser of the settings."""

import logging
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax import files
from capera_jax.annotations.records import Event, Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item
from capera_jax.data.timelines import WholeVideos
from capera_jax.devices import on_cpu
from capera_jax.errors import InputError
from capera_jax.features.code_version import backbone_version
from capera_jax.features.decoded import Decoded
from capera_jax.features.frozen import FrozenBackbone
from capera_jax.features.inputs import Inputs
from capera_jax.features.supplied import Supplied
from capera_jax.media.sampling import Sampling
from capera_jax.models import registry
from capera_jax.models.array_types import Variables
from capera_jax.models.backbone import Backbone
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.localiser import Localiser
from capera_jax.settings import Settings
from capera_jax.weights import backbones
from capera_jax.weights.backbones import RANDOM, BackboneSpec
from capera_jax.weights.saved import read_arrays, widened

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Provenance:
    """What a config's names stood for when the run began. The defaults stand for no data."""

    data_digest: str = ""
    weights_digest: str | None = None  # This is None with supplied features,
    feature_width: int | None = None  # and this is None without them.
    captions: int = 1  # In train.
    resample: str | None = None  # Where the weights want another than their backbone's.
    decoder_sizes: dict[str, Any] | None = None  # Where those come with the weights.
    trained: bool = True  # False for other people's weights, used as they are.
    rounded: bool = False  # Whether the weights have been stored in bfloat16.
    split_rules: int = 1  # The version of the rules by which the data was divided into splits.
    # For each hub id that the run used, the same id as owner/name@commit.
    commits: dict[str, str] = field(default_factory=dict)

    def source(self, name: str) -> str:
        """Returns a hub id at the commit that was recorded for it, and any other name unchanged."""
        return self.commits.get(name, name)


def backbone_spec(settings: Settings) -> BackboneSpec:
    encoder = settings.encoder
    # Runs that differ only in their seed share a frozen backbone's features, even a random one's.
    seed = 0 if encoder.frozen else settings.seed
    return BackboneSpec(encoder.name, encoder.weights, settings.data.frames, encoder.sizes, seed)


class Parts:
    def __init__(
        self, settings: Settings, provenance: Provenance, saved_backbone: Path | None
    ) -> None:
        """`saved_backbone` is where a workdir or an export may hold the frozen weights."""
        self.settings, self.provenance, self._saved = settings, provenance, saved_backbone
        weights = provenance.source(settings.encoder.weights)
        self.spec = replace(backbone_spec(settings), weights=weights)
        self.cache_dir = files.location(settings.cache_dir)
        self.decoder_class = registry.find("decoder", settings.decoder.name)

    @property
    def dtype(self) -> Any:
        """The type to compute in. Parameters are always float32."""
        if self.settings.dtype == "auto":
            return jnp.float32 if on_cpu() else jnp.bfloat16
        return getattr(jnp, self.settings.dtype)

    @cached_property
    def backbone(self) -> Any:
        remat = self.settings.train.remat and not self.settings.encoder.frozen
        return backbones.make_backbone(self.spec, self.dtype, remat)

    @cached_property
    def frozen(self) -> FrozenBackbone | None:
        """None where the backbone is trained, or the features are supplied."""
        if self.provenance.feature_width or not self.settings.encoder.frozen:
            return None
        return FrozenBackbone(self.backbone, self._frozen_variables, lambda: self._frozen_identity)

    @cached_property
    def inputs(self) -> Inputs:
        data = self.settings.data
        if width := self.provenance.feature_width:
            return Supplied(width, data.frames, data.fps, data.stride)
        size = self.backbone.image_size
        resample = self.provenance.resample or getattr(self.backbone, "resample", "bilinear")
        tokens, width = backbones.output_shape(self.spec)
        if self.frozen:
            blank_clip = np.zeros((tokens, width), np.float32)
        else:
            blank_clip = np.zeros((data.frames, size, size, 3), np.uint8)
        return Decoded(
            sampling=Sampling(data.frames, size, resample, data.fps, data.stride),
            backbone=self.frozen,
            blank_clip=blank_clip,
            per_frame=getattr(self.backbone, "per_frame", False),
            cache_dir=self.cache_dir,
            skip_bad=data.skip_bad,
            frame_folders=self.settings.decode.frame_folders,
        )

    @property
    def localiser(self) -> Localiser | None:
        fields = self.settings.localiser
        if not fields.enabled:
            return None
        return Localiser(
            fields.width, fields.layers, fields.dropout, fields.feature_dropout, self.dtype
        )

    @property
    def row_width(self) -> int:
        return self.inputs.blank_clip.shape[-1]

    def whole_videos(self, dataset: Dataset, split: str) -> WholeVideos | None:
        """What a localiser reads, if there is one. What the cache lacks is computed first."""
        if not self.localiser:
            return None
        items, read = self.inputs.stored_rows(dataset, split)
        return WholeVideos(
            examples=self.inputs.examples(dataset, split),
            items=items,
            read=read,
            cells=self.settings.localiser.cells,
            width=self.row_width,
            most_events=int(dataset.splits[split].event_counts.max(initial=1)),
            noise=self.settings.localiser.noise,
        )

    def blank_videos(self) -> WholeVideos | None:
        """One video of zeros."""
        if not self.localiser:
            return None
        cells, video = self.settings.localiser.cells, Example("", "", 1, (Event(0, 1, ()),))
        rows = np.zeros((cells, self.row_width), np.float32)
        return WholeVideos([video], [Item(0, video.events)], lambda item: rows, *rows.shape, 1)

    def decoder(self, vocabulary_size: int, encoder: nn.Module, inputs: Any) -> nn.Module:
        """Behind an encoder that takes such inputs."""
        fields = self.settings.decoder
        offered = {
            "vocabulary": vocabulary_size,
            "width": fields.width,
            "layers": fields.layers,
            "heads": fields.heads,
            "embedding_width": fields.embedding,
            "dropout": fields.dropout,
            "dtype": self.dtype,
        }
        if "positions" in registry.defaults(self.decoder_class):
            offered["positions"] = self._longest_context(encoder, inputs) + fields.max_tokens
        return registry.construct(self.decoder_class, offered)

    def _longest_context(self, encoder: nn.Module, inputs: Any) -> int:
        of_ours = self.settings.data.frames + 1
        if isinstance(encoder, ClipEncoder) and isinstance(encoder.backbone, Backbone):
            return of_ours  # Tracing it would take seconds.
        (contexts, _), _ = jax.eval_shape(encoder.init_with_output, jax.random.key(0), inputs, None)
        return max(contexts.shape[1], of_ours)

    def check_weights(self) -> None:
        if backbones.weights_digest(self.spec) != self.provenance.weights_digest:
            raise InputError(
                f"{self.spec.weights} are not the weights that this model was trained on.\n"
                "Say where those lie with --config.encoder.weights=PATH, or name their commit on "
                "the hub, as in --config.encoder.weights=owner/name@commit"
            )

    def _frozen_variables(self) -> Variables:
        if self._saved and self._saved.exists():
            if self.spec.weights == RANDOM:
                log.warning("This model's backbone has RANDOM weights, not pretrained ones.")
            return widened(read_arrays(self._saved))
        self.check_weights()
        return backbones.load_variables(self.spec)

    @cached_property
    def _frozen_identity(self) -> dict[str, Any]:
        """All that decides the frozen backbone's features, for the cache's key."""
        backbone = asdict(self.spec) | {"weights": self.provenance.weights_digest}
        backbone["code"] = backbone_version(self.spec.name)
        backbone |= backbones.registered_identity(self.spec, self._frozen_variables)
        if self.provenance.rounded and self._saved and self._saved.exists():
            backbone["rounded"] = True
        return {"backbone": backbone, "dtype": np.dtype(self.dtype).name}
