"""SigLIP's two towers (Zhai et al. 2023), which map images and sentences into one space."""

from functools import partial
from types import MappingProxyType
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.models.backbone import Backbone, Features, Frames, scanned
from capera_jax.nn.array_types import Array, Float, Int
from capera_jax.nn.layers import LAYER_KERNELS, Activations, Attention, Block, Mlp, attend
from capera_jax.nn.linear import Linear, small_normal
from capera_jax.nn.precision import activation_dtype

norm = partial(nn.LayerNorm, epsilon=1e-6)


class EncoderLayer(nn.Module):
    """Applies one transformer layer, in the form that a scan takes."""

    heads: int
    hidden: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Activations) -> tuple[Activations, None]:
        return Block(self.heads, self.hidden, nn.gelu, dtype=self.dtype, name="block")(x), None


def encode_patches(tower: Any, frames: Frames, width: int) -> Activations:
    """Runs the image tower up to its head, and returns each frame's patches row by row."""
    grid, patch = tower.image_size // tower.patch, tower.patch
    x = tower.normalise(frames)[:, :, : grid * patch, : grid * patch]
    x = x.reshape(-1, grid, patch, grid, patch * 3).swapaxes(2, 3)
    x = x.reshape(len(x), grid * grid, -1)
    x = Linear(width, (None, "embed"), tower.dtype, name="patches")(x)
    x += tower.param("positions", small_normal, x.shape[1:])
    stack = scanned(
        nn.remat(EncoderLayer, prevent_cse=False) if tower.remat else EncoderLayer, tower.layers
    )
    x = x.astype(activation_dtype(tower.dtype))
    x, _ = stack(tower.heads, tower.hidden, tower.dtype, name="layers")(x)
    return norm(dtype=x.dtype, name="norm")(x)


class Siglip(Backbone):
    """Gives each frame's embedding. The defaults are those of the base model at 224 pixels."""

    resample = "bicubic"
    per_frame = True
    # The inputs of each MLP's second layer have outliers, with which int8 would blur the embedding.
    kernels = MappingProxyType({path: x for path, x in LAYER_KERNELS.items() if "down" not in path})

    layers: int = 12
    heads: int = 12
    hidden: int = 3072
    patch: int = 16

    def __post_init__(self) -> None:
        if self.image_size < self.patch or self.width % self.heads:
            raise ValueError("patch must not exceed image_size, and heads must divide width")
        super().__post_init__()

    @nn.compact
    def __call__(self, frames: Frames) -> Features:
        x = encode_patches(self, frames, self.width)

        # A learnt probe is the one query that pools the patches.
        probe = self.param("probe", small_normal, (1, 1, self.width)).astype(self.dtype)
        x = Attention(self.heads, self.dtype, name="pool")(
            jnp.concatenate([probe.repeat(len(x), axis=0), x], axis=1),
            lambda query, key, value: self.pooled(query[:, :1], key[:, 1:], value[:, 1:]),
        )
        mlp = Mlp(self.hidden, nn.gelu, self.dtype, name="mlp")
        x += mlp(norm(dtype=self.dtype, name="mlp_norm")(x))
        return x.reshape(len(frames), -1, self.width)

    @nn.nowrap
    def pooled(self, probe: Array, keys: Array, values: Array) -> Array:
        """Returns what the probe takes from all of each frame's patches."""
        return attend(probe, keys, values)


class SiglipRegions(Siglip):
    """Gives an embedding for each square of 2 x 2 patches, row by row, with the same weights.

    A frame's own embedding is that of its main subject. These also show what else is in it.
    """

    @nn.nowrap
    def pooled(self, probe: Array, keys: Array, values: Array) -> Array:
        """Returns what the probe takes from each square alone. An odd last row is left out."""
        grid = self.image_size // self.patch
        side = min(2, grid)
        count = grid // side

        def squares(x: Array) -> Array:
            x = x.reshape(len(x), grid, grid, -1)[:, : count * side, : count * side]
            x = x.reshape(len(x), count, side, count, side, -1).swapaxes(2, 3)
            return x.reshape(-1, side * side, *keys.shape[2:])

        return attend(probe.repeat(count * count, axis=0), squares(keys), squares(values))


class SiglipText(nn.Module):
    """Gives each sentence's embedding. Padding is not masked, so it must be to `length`."""

    vocabulary: int = 32000
    length: int = 64
    width: int = 768
    layers: int = 12
    heads: int = 12
    hidden: int = 3072
    output: int = 768
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "sentences length"]
    ) -> Float[Array, "sentences 1 output"]:
        table = self.param("table", small_normal, (self.vocabulary, self.width))
        positions = self.param("positions", small_normal, (self.length, self.width))
        x = (jnp.asarray(table)[tokens] + positions).astype(self.dtype)
        # A scan would copy each layer's weights, which takes a fifth of one query's time.
        for number in range(self.layers):
            x, _ = EncoderLayer(self.heads, self.hidden, self.dtype, name=f"layer_{number}")(x)
        last = norm(dtype=self.dtype, name="norm")(x[:, -1:])
        return Linear(self.output, ("embed", None), self.dtype, name="head")(last)
