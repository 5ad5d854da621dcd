"""The linear layer of every model. All of its products read their kernel in `matmul`."""

import math
import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer

from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.precision import (
    Packable,
    PackedBfloat16,
    activation_dtype,
    einsum_float32,
    pack,
    unpack,
)
from capera_jax.nn.quantisation import Int8Kernel, int8_matmul
from capera_jax.nn.variables import FROZEN, Variables
from capera_jax.parallel.fsdp import gathered_after_cast

Axes = tuple[str | None, ...]  # These are the logical names by which a weight is sharded.

LORA_SCALE = 2  # This is PEFT's alpha divided by the rank.
small_normal = nn.initializers.normal(0.02)
lora_init = nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform")  # PEFT has this spread.


def matmul(
    x: Array,
    kernel: Packable | Int8Kernel,
    dtype: Any,
    inputs: int = 1,
    outputs_first: bool = False,
) -> Array:
    """Multiplies the last `inputs` axes of `x` by a kernel, with both operands in `dtype`.

    A kernel is [*inputs, *outputs], and the result is in `activation_dtype(dtype)`. With
    `outputs_first`, as in a language model, the kernel is [outputs, inputs] and the result is
    float32. A quantised kernel is multiplied in int8.
    """
    if isinstance(kernel, Int8Kernel):
        return int8_matmul(x, kernel, inputs, outputs_first)
    x, kernel = x.astype(dtype), gathered_after_cast(unpack(kernel).astype(dtype))
    if not outputs_first:
        contracted = range(x.ndim - inputs, x.ndim), range(inputs)
        result = activation_dtype(dtype)
        return jax.lax.dot_general(x, kernel, (contracted, ((), ())), None, result)
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) == 1:  # In this form a CPU widens the kernel as it reads it, and not before.
        product = einsum_float32("ri,io->ro", rows, kernel.T)
    else:
        product = einsum_float32("ri,oi->ro", rows, kernel)
    return product.reshape(*x.shape[:-1], -1)


def weight(
    module: nn.Module,
    name: str,
    shape: tuple[int, ...],
    axes: Axes | None,
    frozen: bool = False,
    init: Any = small_normal,
) -> Any:
    """Declares a module's float32 parameter, or with `frozen` a `PackedBfloat16` in FROZEN."""
    if not frozen:
        return module.param(name, nn.with_logical_partitioning(init, axes) if axes else init, shape)
    zeros = nn.with_logical_partitioning(jnp.zeros, axes) if axes else jnp.zeros
    return module.variable(FROZEN, name, lambda: PackedBfloat16(zeros(shape, jnp.uint16))).value


class Linear(nn.Module):
    """Applies a kernel and a bias, which may be frozen and adapted by LoRA (Hu et al. 2021)."""

    features: int | tuple[int, ...]
    axes: Axes | None  # Without axes, the kernel is whole on every device.
    dtype: Any = jnp.float32
    inputs: int = 1  # The layer reads this many trailing axes.
    bias: bool = True
    kernel_init: Initializer = small_normal
    outputs_first: bool = False  # See `matmul`.
    frozen: bool = False
    lora_rank: int = 0
    prefix: str = ""  # This begins the names of the weights, for layers that share a scope.
    result_dtype: Any = None  # It is `dtype` by default. With `outputs_first` it is float32.

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        inputs = x.shape[-self.inputs :]
        outputs = self.features if isinstance(self.features, tuple) else (self.features,)
        first, second = (outputs, inputs) if self.outputs_first else (inputs, outputs)

        def init(key: Array, shape: tuple[int, ...]) -> Array:
            # An initialiser finds a kernel's fans only in a matrix.
            return self.kernel_init(key, (math.prod(first), math.prod(second))).reshape(shape)

        kernel = weight(self, f"{self.prefix}kernel", first + second, self.axes, self.frozen, init)
        y = matmul(x, kernel, self.dtype, self.inputs, self.outputs_first)
        y = y if self.outputs_first else y.astype(self.result_dtype or self.dtype)
        if self.lora_rank:  # The adapter has PEFT's names and order, and adds nothing at first.
            rank = self.lora_rank
            down = self.param(f"{self.prefix}lora_A", lora_init, (rank, *inputs))
            up = self.param(f"{self.prefix}lora_B", nn.initializers.zeros, (*outputs, rank))
            narrow = matmul(x, down, self.dtype, outputs_first=True)
            y += LORA_SCALE * matmul(narrow, up, self.dtype, outputs_first=True)
        if not self.bias:
            return y
        axes = self.axes[:1] if self.axes and self.outputs_first else None
        bias = weight(self, f"{self.prefix}bias", outputs, axes, self.frozen, nn.initializers.zeros)
        return y + unpack(bias).astype(y.dtype)


def cast_weights(variables: Variables, pattern: str, dtype: Any) -> Variables:
    """Casts the parameters whose paths end in a regular expression, for a loop that rereads them.

    The stack of a scan, which lies under the name "layers", is also packed.
    """

    def cast(keys: Any, x: Any) -> Any:
        path = jax.tree_util.keystr(keys, simple=True, separator="/")
        if not re.fullmatch(f"params/(.*/)?({pattern})", path):
            return x
        return pack(x.astype(dtype)) if "/layers/" in path else x.astype(dtype)

    return jax.tree.map_with_path(cast, variables)
