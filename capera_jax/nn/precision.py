"""Decides in which type a model computes, and how bfloat16 is multiplied and stored.

Parameters are float32, and frozen weights may be bfloat16. Both are cast where they are read.
"""

from functools import partial
from pathlib import Path
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.nn.array_types import Array, Float
from capera_jax.parallel.devices import on_cpu

# An older JAX multiplies int8 no faster than floats.
FAST_INT8_SINCE = (0, 12, 2)


def precision(setting: str) -> str:
    """Returns the type in which frozen kernels are multiplied, for a value of `dtype`."""
    if setting == "auto":
        return "float32" if on_cpu() else "bfloat16"
    return setting


def compute_dtype(setting: str) -> Any:
    """Returns the type of all products but the quantised ones, for a value of `dtype`."""
    return getattr(jnp, precision(fastest_float() if setting == "int8" else setting))


def fastest_precision() -> str:
    """Returns the value of `dtype` with which a pretrained model runs fastest on this device."""
    has_int8 = on_cpu() and cpu_has("avx2") and jax.__version_info__ >= FAST_INT8_SINCE
    return "int8" if has_int8 else fastest_float()


def fastest_float() -> str:
    """Returns "bfloat16", unless this is a CPU without instructions for it."""
    return "float32" if on_cpu() and not cpu_has("bf16") else "bfloat16"


def cpu_has(instructions: str) -> bool:
    """Returns whether the CPU has the instructions of this name. Only Linux tells us."""
    processors = Path("/proc/cpuinfo")
    return processors.exists() and instructions in processors.read_text("utf-8")


def activation_dtype(dtype: Any) -> Any:
    """Returns the type that is fastest for what lies between products in `dtype`.

    A CPU uses its bfloat16 instructions only for a product with a float32 result. It does all else
    in float32, and would round after each operation.
    """
    return jnp.float32 if on_cpu() else dtype


class PackedBfloat16(flax.struct.PyTreeNode):
    """Holds a bfloat16 array as 16-bit integers, so that a loop can slice it cheaply.

    To take one layer of a bfloat16 stack, XLA on a CPU widens the whole stack, which takes eight
    times as long as the layer's products. It leaves integers alone.
    """

    bits: Any

    # These describe the array that it stands for, as in the overview of a model's variables.
    dtype = np.dtype(jnp.bfloat16)
    shape = property(lambda self: self.bits.shape)
    sharding = property(lambda self: self.bits.sharding)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.asarray(self.bits).view(jnp.bfloat16), dtype)


Packable = Array | PackedBfloat16


def pack(x: Any) -> Packable:
    """Packs a JAX or NumPy array of bfloat16, and returns an array of any other type as it is."""
    return PackedBfloat16(x.view(jnp.uint16)) if x.dtype == jnp.bfloat16 else x


def unpack(x: Packable) -> Float[Array, "..."]:
    """Undoes `pack`."""
    return x.bits.view(jnp.bfloat16) if isinstance(x, PackedBfloat16) else x


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def einsum_float32(subscripts: str, x: Float[Array, "..."], y: Float[Array, "..."]) -> Array:
    """Computes an `einsum` with a float32 result, and keeps the operands' type in its gradient.

    Autodiff would widen the operands to meet the float32 cotangent, so that two of a training
    step's three products would miss a GPU's bfloat16 rate.
    """
    return jnp.einsum(subscripts, x, y, preferred_element_type=jnp.float32)


def _backward(subscripts: str, operands: tuple[Array, Array], d_out: Array) -> tuple[Array, Array]:
    x, y = operands
    left, right, out = subscripts.replace("->", ",").split(",")
    narrow = d_out.astype(jnp.result_type(x, y))
    return (
        einsum_float32(f"{out},{right}->{left}", narrow, y).astype(x.dtype),
        einsum_float32(f"{out},{left}->{right}", narrow, x).astype(y.dtype),
    )


einsum_float32.defvjp(lambda subscripts, *x: (einsum_float32(subscripts, *x), x), _backward)
