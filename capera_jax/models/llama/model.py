"""A Llama (Touvron et al. 2023), with grouped queries, whose weights may be frozen and adapted.

Matrices have Hugging Face's names and its [outputs, inputs] order, so that neither loading a
checkpoint nor writing an adapter moves a number.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import look_up
from capera_jax.nn.array_types import Array, Bool, Float, Int, Shaped
from capera_jax.nn.layers import NEVER, Axes, Heads, attend, small_normal
from capera_jax.nn.precision import as_bits, einsum_float32, from_bits
from capera_jax.nn.variables import FROZEN
from capera_jax.parallel.fsdp import gathered_after_cast

Tokens = Float[Array, "batch tokens width"]
Visible = Bool[Array, "#batch tokens keys"]  # The keys are those of the past, then the tokens' own.
Angles = Float[Array, "#batch tokens half"]
KeysAndValues = Shaped[Array, "*layers 2 batch key_heads tokens size"]  # See `as_bits`.

LORA_SCALE = 2  # PEFT's alpha over the rank.


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    hidden: int
    positions: int  # The most that it was trained on.
    epsilon: float
    frequencies: tuple[float, ...]  # Of the rotary positions, in radians for each token.
    tied: bool = False  # Whether the input's table also gives the logits.
    bias: bool = False  # On queries, keys and values, as Qwen2 has.


def rotate(x: Heads, angles: Angles) -> Heads:
    """Rotary positions (Su et al. 2021). Feature i of a head is paired with i + size / 2."""
    cos, sin = jnp.cos(angles)[:, :, None], jnp.sin(angles)[:, :, None]
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend_to_past(
    query: Heads, past: KeysAndValues, own: KeysAndValues, visible: Visible
) -> Heads:
    """The past and the tokens' own keys are read apart, since joining them would copy the cache.

    A group of the queries' heads shares each head of keys and values (Ainslie et al. 2023). They
    are asked as so many more tokens, so that the cache is read once.
    """
    (batch, tokens, heads, size), (key_heads, earlier) = query.shape, past.shape[2:4]
    grouped = (query * size**-0.5).swapaxes(1, 2).reshape(batch, key_heads, -1, size)
    hidden = jnp.tile(jnp.where(visible, 0.0, NEVER), (1, heads // key_heads, 1))[:, None]
    logits = [
        einsum_float32("bhqd,bhkd->bhqk", grouped, from_bits(keys)) + mask
        for (keys, _), mask in zip((past, own), jnp.split(hidden, [earlier], axis=-1), strict=True)
    ]
    top = jnp.maximum(*(part.max(axis=-1, keepdims=True) for part in logits))
    weights = [jnp.exp(part - top) for part in logits]
    mixed = [
        einsum_float32("bhqk,bhkd->bhqd", part.astype(query.dtype), from_bits(values))
        for part, (_, values) in zip(weights, (past, own), strict=True)
    ]
    mean = jnp.add(*mixed) / jnp.add(*(part.sum(axis=-1, keepdims=True) for part in weights))
    return mean.reshape(batch, heads, tokens, size).swapaxes(1, 2)


class Part(nn.Module):
    """What the model and its layers share. Only products are in `dtype`; the rest is float32."""

    sizes: Sizes
    frozen: bool = True  # Whether the weights are bfloat16 that is never trained, or parameters.
    rank: int = 0  # Of the adapters (Hu et al. 2021), which are parameters.
    dtype: Any = jnp.float32

    def weight(self, name: str, shape: tuple[int, ...], axes: Axes) -> Any:
        if not self.frozen:
            return self.param(name, nn.with_logical_partitioning(small_normal, axes), shape)
        zeros = nn.with_logical_partitioning(jnp.zeros, axes)
        return self.variable(FROZEN, name, zeros, shape, jnp.uint16).value

    def times(
        self, x: Float[Array, "*batch inputs"], matrix: Shaped[Array, "outputs inputs"]
    ) -> Float[Array, "*batch outputs"]:
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        matrix = gathered_after_cast(from_bits(matrix).astype(self.dtype))
        if len(rows) == 1:  # In this form a CPU widens the matrix as it reads it, and not before.
            product = einsum_float32("ri,io->ro", rows, matrix.T)
        else:
            product = einsum_float32("ri,oi->ro", rows, matrix)
        return product.reshape(*x.shape[:-1], -1)

    def normalise(self, x: Tokens, scale: Shaped[Array, " width"]) -> Tokens:
        mean_square = (x * x).mean(axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(mean_square + self.sizes.epsilon) * from_bits(scale)


class Layer(Part):
    def linear(self, name: str, x: Tokens, outputs: int, axes: Axes, bias: bool = False) -> Tokens:
        inputs = x.shape[-1]
        y = self.times(x, self.weight(f"{name}_kernel", (outputs, inputs), axes))
        if self.rank:  # It begins as nothing, with PEFT's spread in its first half.
            spread = nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform")
            down = self.param(f"{name}_lora_A", spread, (self.rank, inputs))
            up = self.param(f"{name}_lora_B", nn.initializers.zeros, (outputs, self.rank))
            y += LORA_SCALE * self.times(self.times(x, down), up)
        return y + from_bits(self.weight(f"{name}_bias", (outputs,), axes[:1])) if bias else y

    def norm(self, name: str, x: Tokens) -> Tokens:
        return self.normalise(x, self.weight(name, x.shape[-1:], (None,)))

    @nn.compact
    def __call__(
        self, x: Tokens, past: KeysAndValues | None, angles: Angles, visible: Visible
    ) -> tuple[Tokens, KeysAndValues]:
        sizes, normed = self.sizes, self.norm("input_layernorm", x)

        def heads(name: str, count: int) -> Heads:
            y = self.linear(name, normed, count * sizes.head_size, ("heads", "embed"), sizes.bias)
            return y.reshape(*x.shape[:2], count, sizes.head_size)

        query = rotate(heads("q_proj", sizes.heads), angles).astype(self.dtype)
        key = rotate(heads("k_proj", sizes.key_heads), angles)
        value = heads("v_proj", sizes.key_heads)
        own = as_bits(jnp.stack([key, value]).swapaxes(2, 3).astype(self.dtype))
        if past is not None:
            mixed = attend_to_past(query, past, own, visible)
        else:  # With a head of keys for each of queries, a fused kernel may take it.
            group = sizes.heads // sizes.key_heads
            key, value = (y.astype(self.dtype).repeat(group, axis=2) for y in (key, value))
            mixed = attend(query, key, value, visible=visible[:, None])
        mixed = mixed.reshape(*x.shape[:2], -1)
        x += self.linear("o_proj", mixed, sizes.width, ("embed", "heads"))

        normed = self.norm("post_attention_layernorm", x)
        widen = partial(self.linear, x=normed, outputs=sizes.hidden, axes=("mlp", "embed"))
        hidden = nn.silu(widen("gate_proj")) * widen("up_proj")
        return x + self.linear("down_proj", hidden, sizes.width, ("embed", "mlp")), own


class Llama(Part):
    remat: bool = False  # Recompute each layer in the backward pass, to save memory.

    def setup(self) -> None:
        sizes, axes = self.sizes, ("vocab", "embed")
        shape = (sizes.vocabulary, sizes.width)
        self.table = self.weight("table", shape, axes)
        self.head = self.table if sizes.tied else self.weight("head_kernel", shape, axes)
        self.scale = self.weight("norm", (sizes.width,), (None,))
        self.layers = nn.scan(
            nn.remat(Layer, prevent_cse=False) if self.remat else Layer,
            variable_axes={"params": 0, FROZEN: 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast, nn.broadcast),
            length=sizes.layers,
            metadata_params={nn.PARTITION_NAME: "layers"},
        )(sizes, self.frozen, self.rank, self.dtype)

    def embed(self, tokens: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        return from_bits(look_up(self.table, tokens)).astype(jnp.float32)

    def __call__(
        self,
        x: Tokens,
        positions: Int[Array, "#batch tokens"],
        visible: Visible,
        past: KeysAndValues | None = None,
    ) -> tuple[Tokens, KeysAndValues]:
        """The last layer's output, and every layer's keys and values of these tokens."""
        return self.layers(
            x, past, positions[..., None] * jnp.array(self.sizes.frequencies), visible
        )

    def logits(self, x: Tokens) -> Float[Array, "batch tokens vocabulary"]:
        return self.times(self.normalise(x, self.scale), self.head)
