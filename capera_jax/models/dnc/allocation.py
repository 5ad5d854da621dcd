"""Finds which slots of the DNC's memory are free to be written (Graves et al. 2016).

A slot gets its own free share of what the less used slots leave over. A CPU sorts the slots and
takes a running product. An accelerator compares every pair of slots, which is more arithmetic but
one kernel, where the sort, the product and their gradients are about twenty.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from capera_jax.models.dnc.products import settled
from capera_jax.models.dnc.recurrence import Note
from capera_jax.nn.array_types import Array, Bool, Float, Int
from capera_jax.parallel.devices import on_cpu

Slots = Float[Array, " slots"]

# The gradient of a product divides it by each factor, so none may be zero. This is too small to
# change a weight, and large enough for float32 to hold its product with another usage.
LEAST_USAGE = 1e-18


def allocation_weights(usage: Slots, note: Note) -> Slots:
    """Returns each slot's share of a write to free memory."""
    if on_cpu():
        left_over = left_over_by_rank(usage, note("rank", ranks(usage)))
    else:
        # Unused slots tie. If the compiler computed the usage once for each side of a comparison,
        # or again for the backward pass, a difference in rounding would spoil their order.
        usage = lax.optimization_barrier(settled(note("usage", usage)))
        # Unnoted, the product would be redone for all steps at once. Triton, which XLA's autotuner
        # tries on that kernel, does not finish compiling it.
        left_over = note("left_over", left_over_by_pairs(lax.stop_gradient(usage)))
        left_over = with_gradient(left_over, usage)
    return (1 - usage) * left_over


def is_ahead(usage: Array, index: Array, own_usage: Array, own_index: Array) -> Array:
    """Returns whether a slot comes before another in a stable ascending sort."""
    return (usage < own_usage) | (usage == own_usage) & (index < own_index)


def ranks(usage: Slots) -> Int[Array, " slots"]:
    """Returns each slot's place in a stable ascending sort.

    Counting the slots ahead of it, in groups that vectorise, is several times faster than a sort.
    """
    usage, index = settled(lax.stop_gradient(usage)), jnp.arange(len(usage))
    shape = math.gcd(len(usage), 16), -1, 1
    groups = zip(usage.reshape(shape), index.reshape(shape), strict=True)
    ahead = sum(is_ahead(*group, usage, index).astype(jnp.int32) for group in groups)
    return settled(ahead).sum(0)


def left_over_by_rank(usage: Slots, rank: Int[Array, " slots"]) -> Slots:
    """Returns, for each slot, the product of the usages of the slots ahead of it."""
    ascending = jnp.zeros_like(usage).at[rank].set(usage, unique_indices=True)
    return jnp.cumprod(jnp.append(1, ascending[:-1])).at[rank].get(unique_indices=True)


def slots_ahead(usage: Slots) -> Bool[Array, "slots slots"]:
    """Returns a matrix whose row i marks the slots that are ahead of slot i."""
    index = jnp.arange(len(usage))
    return is_ahead(usage, index, usage[:, None], index[:, None])


def left_over_by_pairs(usage: Slots) -> Slots:
    """Returns, for each slot, the product of the usages of the slots ahead of it."""
    return jnp.where(slots_ahead(usage), jnp.maximum(usage, LEAST_USAGE), 1).prod(1)


@jax.custom_vjp
def with_gradient(left_over: Slots, usage: Slots) -> Slots:
    """Returns `left_over`, which is `left_over_by_pairs(usage)`, with that function's gradient."""
    return left_over


def _backward(saved: tuple[Slots, Slots], d_left_over: Slots) -> tuple[None, Slots]:
    left_over, usage = saved
    behind = jnp.where(slots_ahead(usage), (d_left_over * left_over)[:, None], 0).sum(0)
    return None, behind / jnp.maximum(usage, LEAST_USAGE)


with_gradient.defvjp(lambda left_over, usage: (left_over, (left_over, usage)), _backward)
