"""A Llama (Touvron et al. 2023), with grouped queries, whose weights may be frozen and adapted.

Matrices have Hugging Face's names and its [outputs, inputs] order, so that neither loading a
checkpoint nor writing an adapter moves a number. Only products are in `dtype`. The rest is float32.
"""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import look_up
from capera_jax.nn.array_types import Array, Bool, Float, Int
from capera_jax.nn.layers import NEVER, Activations, Heads, attend
from capera_jax.nn.linear import Axes, Linear, matmul, weight
from capera_jax.nn.precision import Packable, einsum_float32, pack, unpack
from capera_jax.nn.variables import FROZEN

KeyMask = Bool[Array, "#batch tokens keys"]  # The keys are those of the past, then the tokens' own.
Angles = Float[Array, "#batch tokens half"]
KeysAndValues = Packable  # Its shape is [*layers, 2, batch, key_heads, tokens, size].


@dataclass(frozen=True)
class Sizes:
    """Holds the sizes that a language model's config.json states."""

    vocabulary: int
    width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    hidden: int
    positions: int  # The model was trained on at most this many tokens.
    epsilon: float
    frequencies: tuple[float, ...]  # The rotary positions turn by so many radians for each token.
    tied: bool = False  # If so, the input's table also gives the logits.
    bias: bool = False  # If so, queries, keys and values have a bias, as in Qwen2.


def rotate(x: Heads, angles: Angles) -> Heads:
    """Applies rotary positions (Su et al. 2021), pairing a head's feature i with i + size / 2."""
    cos, sin = jnp.cos(angles)[:, :, None], jnp.sin(angles)[:, :, None]
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def rms_norm(x: Activations, scale: Packable, epsilon: float) -> Activations:
    """Divides each token by its root mean square, and multiplies it by `scale`."""
    mean_square = (x * x).mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(mean_square + epsilon) * unpack(scale)


def attend_to_past(
    query: Heads, past: KeysAndValues, own: KeysAndValues, visible: KeyMask
) -> Heads:
    """Attends to the cache and to the new tokens apart, since joining them would copy the cache.

    A group of query heads shares each head of keys and values (Ainslie et al. 2023). The group is
    treated as more tokens of one head, so that the cache is read once.
    """
    keys, values = (
        [unpack(jax.tree.map(itemgetter(half), part)) for part in (past, own)] for half in (0, 1)
    )
    batch, tokens, heads, size = query.shape
    _, key_heads, cached, _ = keys[0].shape
    grouped = (query * size**-0.5).swapaxes(1, 2).reshape(batch, key_heads, -1, size)
    hidden = jnp.tile(jnp.where(visible, 0.0, NEVER), (1, heads // key_heads, 1))[:, None]
    logits = [
        einsum_float32("bhqd,bhkd->bhqk", grouped, part) + mask
        for part, mask in zip(keys, jnp.split(hidden, [cached], axis=-1), strict=True)
    ]
    top = jnp.maximum(*(part.max(axis=-1, keepdims=True) for part in logits))
    weights = [jnp.exp(part - top) for part in logits]
    mixed = [
        einsum_float32("bhqk,bhkd->bhqd", part.astype(query.dtype), value)
        for part, value in zip(weights, values, strict=True)
    ]
    mean = jnp.add(*mixed) / jnp.add(*(part.sum(axis=-1, keepdims=True) for part in weights))
    return mean.reshape(batch, heads, tokens, size).swapaxes(1, 2)


class LlamaLayer(nn.Module):
    """Applies attention and a gated MLP. It also returns the tokens' keys and values."""

    sizes: Sizes
    frozen: bool
    rank: int
    dtype: Any

    def _linear(
        self, name: str, x: Activations, outputs: int, axes: Axes, bias: bool = False
    ) -> Activations:
        layer = Linear(
            outputs,
            axes,
            self.dtype,
            bias=bias,
            outputs_first=True,
            frozen=self.frozen,
            lora_rank=self.rank,
            prefix=f"{name}_",
        )
        nn.share_scope(self, layer)  # Stored models have these weights directly under "layers".
        return layer(x)

    def _norm(self, name: str, x: Activations) -> Activations:
        scale = weight(self, name, x.shape[-1:], (None,), self.frozen)
        return rms_norm(x, scale, self.sizes.epsilon)

    @nn.compact
    def __call__(
        self, x: Activations, past: KeysAndValues | None, angles: Angles, visible: KeyMask
    ) -> tuple[Activations, KeysAndValues]:
        sizes, normed = self.sizes, self._norm("input_layernorm", x)

        def heads(name: str, count: int) -> Heads:
            y = self._linear(name, normed, count * sizes.head_size, ("heads", "embed"), sizes.bias)
            return y.reshape(*x.shape[:2], count, sizes.head_size)

        query = rotate(heads("q_proj", sizes.heads), angles).astype(self.dtype)
        key = rotate(heads("k_proj", sizes.key_heads), angles)
        value = heads("v_proj", sizes.key_heads)
        own = pack(jnp.stack([key, value]).swapaxes(2, 3).astype(self.dtype))
        if past is not None:
            mixed = attend_to_past(query, past, own, visible)
        else:  # A fused kernel needs a head of keys for each head of queries.
            group = sizes.heads // sizes.key_heads
            key, value = (y.astype(self.dtype).repeat(group, axis=2) for y in (key, value))
            mixed = attend(query, key, value, visible=visible[:, None])
        mixed = mixed.reshape(*x.shape[:2], -1)
        x += self._linear("o_proj", mixed, sizes.width, ("embed", "heads"))

        normed = self._norm("post_attention_layernorm", x)
        widen = partial(self._linear, x=normed, outputs=sizes.hidden, axes=("mlp", "embed"))
        hidden = nn.silu(widen("gate_proj")) * widen("up_proj")
        return x + self._linear("down_proj", hidden, sizes.width, ("embed", "mlp")), own


class Llama(nn.Module):
    """Holds the embedding table, the stack of layers and the output head."""

    sizes: Sizes
    frozen: bool = True  # If so, the weights are bfloat16 that is never trained.
    rank: int = 0  # This is the rank of the LoRA adapters, which are always parameters.
    dtype: Any = jnp.float32
    remat: bool = False  # If so, the backward pass recomputes each layer, to save memory.

    def setup(self) -> None:
        """Declares the weights. The layers are one scan, so that they are compiled once."""
        sizes, declare = self.sizes, partial(weight, self, frozen=self.frozen)
        shape, axes = (sizes.vocabulary, sizes.width), ("vocab", "embed")
        self.table = declare("table", shape, axes)
        self.head = self.table if sizes.tied else declare("head_kernel", shape, axes)
        self.scale = declare("norm", (sizes.width,), (None,))
        self.layers = nn.scan(
            nn.remat(LlamaLayer, prevent_cse=False) if self.remat else LlamaLayer,
            variable_axes={"params": 0, FROZEN: 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast, nn.broadcast),
            length=sizes.layers,
            metadata_params={nn.PARTITION_NAME: "layers"},
        )(sizes, self.frozen, self.rank, self.dtype)

    def embed(self, tokens: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        """Returns each token's row of the table."""
        rows = jax.tree.map(partial(look_up, tokens=tokens), self.table)
        return unpack(rows).astype(jnp.float32)

    def __call__(
        self,
        x: Activations,
        positions: Int[Array, "#batch tokens"],
        visible: KeyMask,
        past: KeysAndValues | None = None,
    ) -> tuple[Activations, KeysAndValues]:
        """Returns the last layer's output, and every layer's keys and values of these tokens."""
        angles = positions[..., None] * jnp.array(self.sizes.frequencies)
        return self.layers(x, past, angles, visible)

    def logits(self, x: Activations) -> Float[Array, "batch tokens vocabulary"]:
        """Returns the logits of the next token, from the last layer's output."""
        normed = rms_norm(x, self.scale, self.sizes.epsilon)
        return matmul(normed, self.head, self.dtype, outputs_first=True)
