"""The transformer layers that every model shares, with their logical axis names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer

from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.fused import Heads, Visible, attend_fused, fusable
from capera_jax.nn.linear import Linear, small_normal
from capera_jax.nn.precision import activation_dtype
from capera_jax.parallel.devices import on_cpu

Attend = Callable[[Heads, Heads, Heads], Heads]
Activations = Float[Array, "batch tokens width"]

NEVER = -1e9  # This logit rules a choice out. It is finite, so that sums of it stay numbers.
MANY_TOKENS = 512  # From here on, the logits of all heads overflow a CPU's caches.
# These are the kernels of `Attention` and `Mlp`, each with its input axes.
LAYER_KERNELS = {
    "qkv/kernel": (-4,),
    "out/kernel": (-3, -2),
    "up/kernel": (-2,),
    "down/kernel": (-2,),
}


def exact_gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Computes GELU with erf. JAX's own uses erfc, which takes three times as long on a CPU."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def attend(
    query: Heads,
    key: Heads,
    value: Heads,
    bias: Float[Array, "..."] | None = None,
    visible: Visible | None = None,
) -> Heads:
    """Computes scaled dot-product attention (Bashmal et al., Eq. 6, scaled by the head size)."""
    if bias is None and fusable(query, key, masked=visible is not None):
        return attend_fused(query, key, value, visible)
    plain = bias is None and visible is None
    if plain and query.shape[-3] >= MANY_TOKENS and on_cpu():
        return attend_head_by_head(query, key, value)
    # This is written with the heads first and the softmax's division last, which XLA runs
    # several times faster on a CPU than the usual pair of einsums.
    query, key, value = (x.swapaxes(-2, -3) for x in (query, key, value))
    logits = (query * query.shape[-1] ** -0.5 @ key.mT).astype(jnp.float32)
    logits = logits if bias is None else logits + bias
    logits = logits if visible is None else logits + jnp.where(visible, 0.0, NEVER)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    mixed = weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)
    return mixed.astype(value.dtype).swapaxes(-2, -3)


def attend_head_by_head(query: Heads, key: Heads, value: Heads) -> Heads:
    """Keeps one head's logits in a CPU's cache, which is three times as fast at 1,024 tokens."""
    matmul = partial(jnp.matmul, preferred_element_type=jnp.float32)

    def one_head(head: list[Float[Array, "..."]]) -> Float[Array, "tokens size"]:
        q, k_transposed, v = (x.astype(value.dtype) for x in head)
        logits = matmul(q, k_transposed)
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
        return matmul(weights.astype(v.dtype), v) / weights.sum(-1, keepdims=True)

    # A CPU widens bfloat16 in order to slice it, or to multiply by a transposed operand. So the
    # widening and the keys' transposition both come before the loop.
    q, k, v = (x.swapaxes(-2, -3).astype(jnp.float32) for x in (query, key, value))
    heads = [x.reshape(-1, *x.shape[-2:]) for x in (q * q.shape[-1] ** -0.5, k.mT, v)]
    return jax.lax.map(one_head, heads).reshape(q.shape).swapaxes(-2, -3).astype(value.dtype)


def stream_dtype(x: Array, dtype: Any) -> Any:
    """Returns the type of a layer's results: that of `x` if it is the faster, or else `dtype`."""
    return x.dtype if x.dtype == activation_dtype(dtype) else dtype


class Attention(nn.Module):
    """Applies multi-head self-attention. The caller's `attend` brings any mask, bias or cache."""

    heads: int
    dtype: Any = jnp.float32
    kernel_init: Initializer = small_normal

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch tokens width"], attend: Attend = attend
    ) -> Float[Array, "*batch tokens width"]:
        linear = partial(
            Linear,
            dtype=self.dtype,
            kernel_init=self.kernel_init,
            result_dtype=stream_dtype(x, self.dtype),
        )
        width = x.shape[-1]
        shape = (3, self.heads, width // self.heads)
        qkv = linear(shape, ("embed", None, "heads", None), name="qkv")(x).astype(self.dtype)
        mixed = attend(*jnp.moveaxis(qkv, -3, 0))
        return linear(width, ("heads", None, "embed"), inputs=2, name="out")(mixed)


class Mlp(nn.Module):
    """Applies two linear layers with an activation between them."""

    hidden: int
    activation: Callable[[Array], Array] = exact_gelu
    dtype: Any = jnp.float32
    kernel_init: Initializer = small_normal

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        linear = partial(
            Linear,
            dtype=self.dtype,
            kernel_init=self.kernel_init,
            result_dtype=stream_dtype(x, self.dtype),
        )
        hidden = self.activation(linear(self.hidden, ("embed", "mlp"), name="up")(x))
        return linear(x.shape[-1], ("mlp", "embed"), name="down")(hidden)


class Block(nn.Module):
    """Applies one pre-norm transformer layer (Bashmal et al., Eqs. 4-5)."""

    heads: int
    hidden: int
    activation: Callable[[Array], Array] = exact_gelu
    epsilon: float = 1e-6
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch tokens width"],
        attend: Attend = attend,
        drop: Callable[[Array], Array] = lambda x: x,
    ) -> Float[Array, "*batch tokens width"]:
        norm = partial(nn.LayerNorm, epsilon=self.epsilon, dtype=stream_dtype(x, self.dtype))
        attention = Attention(self.heads, self.dtype, name="attention")
        mlp = Mlp(self.hidden, self.activation, self.dtype, name="mlp")
        x = x + drop(attention(norm(name="attention_norm")(x), attend))
        return x + drop(mlp(norm(name="mlp_norm")(x)))
