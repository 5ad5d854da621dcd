"""Multiplying and storing bfloat16 in the forms that XLA runs at its full rate."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from capera_jax.nn.array_types import Array, Float, Shaped
from capera_jax.parallel.devices import on_cpu
from capera_jax.parallel.fsdp import gathered_after_cast

# Embeddings are computed in this type on every device, since one catalogue may be made and searched
# on several machines.
PORTABLE_DTYPE = jnp.float32


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def einsum_float32(subscripts: str, x: Float[Array, "..."], y: Float[Array, "..."]) -> Array:
    """`einsum` into float32.

    Autodiff would widen the operands to meet the float32 cotangent, so that two of a training
    step's three products would miss a GPU's bfloat16 rate.
    """
    return jnp.einsum(subscripts, x, y, preferred_element_type=jnp.float32)


def backward(subscripts: str, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, ...]:
    (x, y), (left, right, out) = operands, subscripts.replace("->", ",").split(",")
    narrow = cotangent.astype(jnp.result_type(x, y))
    return (
        einsum_float32(f"{out},{right}->{left}", narrow, y).astype(x.dtype),
        einsum_float32(f"{out},{left}->{right}", narrow, x).astype(y.dtype),
    )


einsum_float32.defvjp(lambda subscripts, *x: (einsum_float32(subscripts, *x), x), backward)


def dot_general(x: Array, kernel: Array, dimensions: Any, precision: Any = None) -> Array:
    """`lax.dot_general`. A CPU uses its bfloat16 instructions only for a float32 result."""
    wide = jnp.float32 if on_cpu() else None
    product = jax.lax.dot_general(x, gathered_after_cast(kernel), dimensions, precision, wide)
    return product.astype(x.dtype)


def as_bits(x: Float[Array, "..."]) -> Shaped[Array, "..."]:
    """bfloat16 as integers, for an array that a loop slices. Other types stay as they are.

    To take one layer of a bfloat16 stack, a CPU widens the whole stack, which takes eight times as
    long as the layer's products.
    """
    return jax.lax.bitcast_convert_type(x, jnp.uint16) if x.dtype == jnp.bfloat16 else x


def from_bits(x: Shaped[Array, "..."]) -> Float[Array, "..."]:
    return jax.lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x


def compute_dtype(setting: str) -> Any:
    """Returns the type in which to multiply, for a value of the config's `dtype`."""
    if setting == "auto":
        return jnp.float32 if on_cpu() else jnp.bfloat16
    return getattr(jnp, setting)


def avoiding_slow_bfloat16(setting: str) -> str:
    """Replaces "bfloat16" with "auto" if this CPU would multiply it more slowly than float32.

    This is for a pretrained model that is used as it comes. A trained model keeps its run's type.
    """
    return "auto" if setting == "bfloat16" and not cpu_multiplies_bfloat16() else setting


def cpu_multiplies_bfloat16() -> bool:
    """Returns whether the CPU has instructions for bfloat16. Only Linux tells us."""
    processors = Path("/proc/cpuinfo")
    return processors.exists() and "bf16" in processors.read_text()
