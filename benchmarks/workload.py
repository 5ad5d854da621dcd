"""Builds the models at their real sizes, and random batches, with JAX, Flax and Optax alone."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from capera_jax.data.packing import count_targets, deal_captions, pack_captions
from capera_jax.models.caption_model import Batch, CaptionModel
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.dnc.model import DncEncoder
from capera_jax.models.llama import model as llama
from capera_jax.models.siglip.model import Siglip, SiglipText
from capera_jax.models.smolvlm.model import SmolVlmVision
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.models.transformer.model import TransformerDecoder
from capera_jax.nn.variables import TrainState
from capera_jax.parallel.sharding import BATCH_AXES, round_up
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Recipe

# The sizes of CapERA's training set, in BERT's tokens, and of the paper's recipe.
CLIPS, CAPTIONS, TOKENS = 1473, 5, 14
EPOCHS, BATCH_SIZE, ROW_LENGTH = 50, 10, 256
SEARCHED_CLIPS, BEAMS, LENGTH = 32, 4, 16
ROPE_THETA = 100_000
OPTIMIZER = Recipe(steps=1, learning_rate=3e-4, backbone_learning_rate=3e-5).optimizer()


@dataclass(frozen=True)
class Sizes:
    """The models to time, and how much work each is given."""

    backbone: TimeSformer
    decoder: TransformerDecoder
    dnc: DncEncoder
    videos: tuple[int, int, int]  # For the DNC: how many, their steps, and the features' width.
    cached_steps: int
    tuned_steps: int
    siglip: Siglip
    siglip_text: SiglipText
    vision: SmolVlmVision  # This and the next make up SmolVLM2.
    language: llama.Sizes


def language_sizes(layers: int, heads: int, head_size: int, **others: int) -> llama.Sizes:
    """Returns sizes with SmolVLM2's positions, norms and groups of three heads."""
    frequencies = ROPE_THETA ** -(np.arange(0, head_size, 2) / head_size)
    return llama.Sizes(
        width=heads * head_size,
        layers=layers,
        heads=heads,
        key_heads=heads // 3,
        head_size=head_size,
        positions=8192,
        epsilon=1e-5,
        frequencies=tuple(frequencies.tolist()),
        **others,
    )


PAPER = Sizes(
    backbone=TimeSformer(),
    decoder=TransformerDecoder(30_522, 129),
    dnc=DncEncoder(),
    videos=(256, 32, 4096),
    cached_steps=100,
    tuned_steps=8,
    siglip=Siglip(),
    siglip_text=SiglipText(vocabulary=256_000),
    vision=SmolVlmVision(width=960),
    language=language_sizes(layers=32, heads=15, head_size=64, vocabulary=49_280, hidden=2560),
)
SMALL_STACK = {"layers": 1, "heads": 2, "hidden": 32}
TOY = Sizes(
    backbone=TimeSformer(image_size=32, width=32, **SMALL_STACK),
    decoder=TransformerDecoder(128, 129, width=32, layers=1, heads=2),
    dnc=DncEncoder(16, 8, 4, 2, 16),
    videos=(8, 4, 16),
    cached_steps=2,
    tuned_steps=2,
    siglip=Siglip(image_size=32, width=32, **SMALL_STACK),
    siglip_text=SiglipText(vocabulary=128, length=8, width=32, output=32, **SMALL_STACK),
    vision=SmolVlmVision(image_size=64, width=24, tower_width=32, shuffle=2, **SMALL_STACK),
    language=language_sizes(layers=1, heads=3, head_size=8, vocabulary=512, hidden=32),
)


def for_this_device() -> Sizes:
    """Returns the real sizes on an accelerator, and on a CPU toys that show only that all runs."""
    return TOY if jax.default_backend() == "cpu" else PAPER


def random_clips(clips: int, frames: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (clips, frames, size, size, 3), np.uint8)


class Training:
    """A model and one batch, which holds frames if the backbone is `tuned` and else features."""

    def __init__(self, sizes: Sizes, clips: int, tuned: bool, dtype: Any) -> None:
        backbone = sizes.backbone.clone(dtype=dtype, remat=tuned)  # As the configs have it.
        rng = np.random.default_rng(0)
        encoder = ClipEncoder(backbone if tuned else None)
        self.model = CaptionModel(encoder, sizes.decoder.clone(dtype=dtype))
        if tuned:
            inputs = random_clips(clips, backbone.frames, backbone.image_size)
        else:
            inputs = rng.standard_normal((clips, 1 + backbone.frames, backbone.width), np.float32)
        self.tokens = rng.integers(sizes.decoder.vocabulary, size=(clips, CAPTIONS, TOKENS + 1))
        events = self.tokens.tolist()
        rows = max(round(sum(map(count_targets, events)) / ROW_LENGTH), 1)
        _, (slots, length) = deal_captions(events, rows)
        captions = pack_captions(events, range(clips), (rows, slots, round_up(length, 8)))
        self.batch = Batch(inputs, captions)

    def state(self) -> TrainState:
        mesh = Mesh(np.full((1, 1, 1), jax.devices()[0]), (*BATCH_AXES, "tensor"))
        return Initialiser(self.model, self.batch, OPTIMIZER, 0, mesh)({})
