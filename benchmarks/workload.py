"""The papers' models, and generated batches of CapERA's shape, from JAX, Flax and Optax alone."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from capera_jax.data.packing import Batch, count_targets, deal_captions, pack_captions
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.dnc import DncEncoder
from capera_jax.models.timesformer import TimeSformer
from capera_jax.models.transformer import TransformerDecoder
from capera_jax.sharding import BATCH_AXES, round_up
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Recipe, State

# CapERA's training set in BERT's pieces, and the paper's recipe.
CLIPS, CAPTIONS, TOKENS = 1473, 5, 14
EPOCHS, BATCH_SIZE, ROW_LENGTH = 50, 10, 256
SEARCHED_CLIPS, BEAMS, LENGTH = 32, 4, 16
OPTIMIZER = Recipe(steps=1, learning_rate=3e-4, backbone_learning_rate=3e-5).optimizer()


@dataclass(frozen=True)
class Sizes:
    backbone: TimeSformer
    decoder: TransformerDecoder
    dnc: DncEncoder
    videos: tuple[int, int, int]  # For the DNC: how many, their steps, and the features' width.
    tuned_clips: int
    cached_steps: int
    tuned_steps: int


PAPER = Sizes(
    TimeSformer(), TransformerDecoder(30_522, 129), DncEncoder(), (256, 32, 4096), 12, 100, 8
)
TOY = Sizes(
    TimeSformer(image_size=32, width=32, layers=1, heads=2, hidden=32),
    TransformerDecoder(128, 129, width=32, layers=1, heads=2),
    DncEncoder(16, 8, 4, 2, 16),
    *((8, 4, 16), 2, 2, 2),
)


class Training:
    """A model and one batch: of frames if the backbone is `tuned`, and otherwise of features."""

    def __init__(self, sizes: Sizes, clips: int, tuned: bool, dtype: Any) -> None:
        backbone, rng = sizes.backbone.clone(dtype=dtype), np.random.default_rng(0)
        encoder = ClipEncoder(backbone if tuned else None)
        self.model = CaptionModel(encoder, sizes.decoder.clone(dtype=dtype))
        if tuned:
            side = backbone.image_size
            inputs = rng.integers(256, size=(clips, backbone.frames, side, side, 3), dtype=np.uint8)
        else:
            inputs = rng.standard_normal((clips, 1 + backbone.frames, backbone.width), np.float32)
        self.tokens = rng.integers(sizes.decoder.vocabulary, size=(clips, CAPTIONS, TOKENS + 1))
        events = self.tokens.tolist()
        rows = max(round(sum(map(count_targets, events)) / ROW_LENGTH), 1)
        _, (slots, length) = deal_captions(events, rows)
        captions = pack_captions(events, range(clips), (rows, slots, round_up(length, 8)))
        self.batch = Batch(inputs, captions)

    def state(self) -> State:
        mesh = Mesh(np.full((1, 1, 1), jax.devices()[0]), (*BATCH_AXES, "tensor"))
        return Initialiser(self.model, self.batch, OPTIMIZER, 0, mesh)({})
