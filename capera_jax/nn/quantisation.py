"""Multiplies in int8, for inference alone: rounding has no gradient.

A kernel has a scale for each output, and its input gets a scale for each token as it comes. This
is dynamic quantisation, which needs no calibration data.
"""

import re
from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.precision import PackedBfloat16, pack

# For a regular expression that ends the paths of some kernels, the axes that are their inputs.
KernelAxes = Mapping[str, tuple[int, ...]]
LARGEST = 127


class Int8Kernel(flax.struct.PyTreeNode):
    """Stands for the kernel `values * scale`. The scale has a length of 1 on the input axes."""

    values: Any
    scale: Any


def quantise(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """Returns a JAX or NumPy array's int8 values and their scale, which is shared along `axes`."""
    scale = abs(x).max(axes, keepdims=True).clip(min=1e-20) / LARGEST
    return (x * (1 / scale)).round().astype(np.int8), scale


def int8_matmul(
    x: Float[Array, "..."], kernel: Int8Kernel, inputs: int, outputs_first: bool
) -> Float[Array, "..."]:
    """Does what `linear.matmul` does, and always gives float32."""
    own = tuple(range(x.ndim - inputs, x.ndim))
    theirs = (1,) if outputs_first else tuple(range(inputs))
    values, scale = quantise(x.astype(jnp.float32), own)
    product = jax.lax.dot_general(values, kernel.values, ((own, theirs), ((), ())), None, jnp.int32)
    scale = jnp.expand_dims(scale.squeeze(own), range(x.ndim - inputs, product.ndim))
    return product * scale * kernel.scale.squeeze(theirs)


def narrowed(variables: Any, kernels: KernelAxes, precision: str) -> Any:
    """Returns NumPy variables with these kernels in the form that this precision multiplies."""

    def narrow(keys: Any, x: Any) -> Any:
        path = jax.tree_util.keystr(keys, simple=True, separator="/")
        axes = next((kernels[end] for end in kernels if re.fullmatch(f"(.*/)?{end}", path)), None)
        if axes is None or precision == "float32":
            return x
        if precision == "int8":
            return Int8Kernel(*quantise(np.asarray(x, np.float32), axes))
        return pack(np.asarray(x, jnp.bfloat16))

    return jax.tree.map_with_path(
        narrow, variables, is_leaf=lambda x: isinstance(x, PackedBfloat16)
    )
