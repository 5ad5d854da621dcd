"""Multiplies a matrix with a few rows, each time in the form that XLA runs fastest.

The three are each other's transposes, so their gradients come in those forms too. Left to
itself, autodiff would transpose the large matrix at every step.

On an accelerator they are elementwise products and sums. Those fuse with the work around them,
where a matrix product would be a library call, with more kernels to lay out its operands.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from capera_jax.nn.array_types import Array, Float
from capera_jax.parallel.devices import on_cpu

# Accelerators would otherwise round float32 operands to 8 or 11 bits.
matmul = partial(jnp.matmul, precision="highest")


@jax.custom_vjp
def settled(arrays: Any) -> Any:
    """Returns the same arrays, computed once before anything reads them, as are their gradients.

    Otherwise the CPU compiler recomputes a vector for each element of the matrix that it is
    broadcast to, in scalar code 5 to 20 times slower. It fuses through `optimization_barrier`,
    but not through a call that it may not inline.
    """

    def call(arrays: Any) -> Any:
        return set_xla_metadata(jax.jit(lax.optimization_barrier)(arrays), inlineable="false")

    return lax.platform_dependent(arrays, cpu=call, default=lambda arrays: arrays)


@jax.custom_vjp
def mix(weights: Float[Array, "few n"], matrix: Float[Array, "n m"]) -> Float[Array, "few m"]:
    """Returns `weights @ matrix`."""
    if on_cpu():
        return matmul(weights, matrix)
    return (weights[:, :, None] * matrix).sum(1)


@jax.custom_vjp
def match(keys: Float[Array, "few m"], matrix: Float[Array, "n m"]) -> Float[Array, "few n"]:
    """Returns `keys @ matrix.T`. On a CPU, `settled` keeps the transposes on the small arrays."""
    if on_cpu():
        return settled(settled(matmul(matrix, settled(keys.T))).T)
    return (keys[:, None] * matrix).sum(2)


@jax.custom_vjp
def outer(left: Float[Array, "few n"], right: Float[Array, "few m"]) -> Float[Array, "n m"]:
    """Returns `left.T @ right`, as broadcasts that fuse into whatever uses the result."""
    pairs = zip(*settled((left, right)), strict=True)
    return reduce(jnp.add, (a[:, None] * b for a, b in pairs))


# Each forward pass keeps its operands, `x`. Each backward pass takes them and the cotangent, `d`.
settled.defvjp(lambda x: (settled(x), None), lambda _, d: (settled(d),))
mix.defvjp(lambda *x: (mix(*x), x), lambda x, d: (match(d, x[1]), outer(x[0], d)))
match.defvjp(lambda *x: (match(*x), x), lambda x, d: (mix(d, x[1]), outer(d, x[0])))
outer.defvjp(lambda *x: (outer(*x), x), lambda x, d: (match(x[1], d), mix(x[0], d)))
