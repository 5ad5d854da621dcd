"""The memory of a differentiable neural computer, for one sequence and one step.

Equation numbers are those of Kim et al. 2020. What they leave out follows Graves et al. 2016.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp

from capera_jax.models.dnc.allocation import allocation_weights
from capera_jax.models.dnc.links import relink_and_follow
from capera_jax.models.dnc.products import match, mix, outer, settled
from capera_jax.models.dnc.recurrence import Note
from capera_jax.nn.array_types import Array, Float

EPSILON = 1e-6


class Memory(NamedTuple):
    """Holds what passes from step to step and from event to event (Eq. 13), in float32."""

    matrix: Float[Array, "slots width"]
    usage: Float[Array, " slots"]
    precedence: Float[Array, " slots"]
    links: Float[Array, "slots slots"]
    write_weights: Float[Array, " slots"]
    read_weights: Float[Array, "heads slots"]
    reads: Float[Array, "heads width"]


class Interface(NamedTuple):
    """Holds the controller's instructions to the memory (Table 1)."""

    read_keys: Float[Array, "heads width"]
    read_strengths: Float[Array, " heads"]
    write_key: Float[Array, "1 width"]
    write_strength: Float[Array, " 1"]
    erase: Float[Array, " width"]
    write_vector: Float[Array, " width"]
    free_gates: Float[Array, " heads"]
    allocation_gate: Float[Array, " 1"]
    write_gate: Float[Array, " 1"]
    read_modes: Float[Array, "heads 3"]  # The modes are backward, content and forward.


def empty(lanes: int, slots: int, width: int, heads: int) -> Memory:
    """Returns an all-zero memory for each lane."""

    def zeros(*shape: int) -> Array:
        return jnp.zeros((lanes, *shape), jnp.float32)

    return Memory(
        matrix=zeros(slots, width),
        usage=zeros(slots),
        precedence=zeros(slots),
        links=zeros(slots, slots),
        write_weights=zeros(slots),
        read_weights=zeros(heads, slots),
        reads=zeros(heads, width),
    )


def interface_sizes(width: int, heads: int) -> tuple[int, ...]:
    """Returns how many numbers each field of `Interface` takes, in order."""
    return heads * width, heads, width, 1, width, width, heads, 1, 1, 3 * heads


def parse(vector: Float[Array, " interface"], width: int, heads: int) -> Interface:
    """Cuts the interface vector into its parts and squashes each into its range.

    The vector may be padded at its end.
    """
    *parts, _padding = jnp.split(vector, list(accumulate(interface_sizes(width, heads))))
    raw = Interface(*parts)
    return Interface(
        read_keys=raw.read_keys.reshape(heads, width),
        read_strengths=1 + jax.nn.softplus(raw.read_strengths),
        write_key=raw.write_key[None],
        write_strength=1 + jax.nn.softplus(raw.write_strength),
        erase=jax.nn.sigmoid(raw.erase),
        write_vector=raw.write_vector,
        free_gates=jax.nn.sigmoid(raw.free_gates),
        allocation_gate=jax.nn.sigmoid(raw.allocation_gate),
        write_gate=jax.nn.sigmoid(raw.write_gate),
        read_modes=jax.nn.softmax(raw.read_modes.reshape(heads, 3)),
    )


def inverse_norms(x: Float[Array, "rows width"]) -> Float[Array, " rows"]:
    """Returns one over the length of each row."""
    # Inside the root, the epsilon also keeps the gradient finite on an empty slot.
    return jax.lax.rsqrt(settled(jnp.sum(x * x, -1)) + EPSILON)


def content_weights(
    matrix: Float[Array, "slots width"],
    keys: Float[Array, "heads width"],
    strengths: Float[Array, " heads"],
) -> Float[Array, "heads slots"]:
    """Returns how well each slot matches each key (Eqs. 1-2)."""
    similarity = match(keys * inverse_norms(keys)[:, None], matrix) * inverse_norms(matrix)
    return jax.nn.softmax(strengths[:, None] * similarity)


def updated_usage(old: Memory, free_gates: Float[Array, " heads"]) -> Float[Array, " slots"]:
    """Returns each slot's usage, which the last write raises and the last reads may free."""
    retention = math.prod(1 - free_gates[:, None] * old.read_weights)
    return (old.usage + old.write_weights - old.usage * old.write_weights) * retention


def write_weights(
    matrix: Float[Array, "slots width"], allocation: Float[Array, " slots"], interface: Interface
) -> Float[Array, " slots"]:
    """Returns where to write: in free slots, or in those that match the write key (Eq. 5)."""
    (content,) = content_weights(matrix, interface.write_key, interface.write_strength)
    gate = interface.allocation_gate
    return interface.write_gate * (gate * allocation + (1 - gate) * content)


def written(
    matrix: Float[Array, "slots width"], write: Float[Array, " slots"], interface: Interface
) -> Float[Array, "slots width"]:
    """Returns the matrix after erasing and then adding (Eq. 6)."""
    erased = matrix * (1 - outer(write[None], interface.erase[None]))
    return erased + outer(write[None], interface.write_vector[None])


def step(old: Memory, interface: Interface, note: Note = lambda name, x: x) -> Memory:
    """Writes once, then reads with every head."""
    usage = updated_usage(old, interface.free_gates)
    allocation = allocation_weights(usage, note)
    write = note("write_weights", write_weights(old.matrix, allocation, interface))
    matrix = written(old.matrix, write, interface)
    precedence = (1 - write.sum()) * old.precedence + write

    # Eq. 3. The modes scale the weights before the links move them, so that the backward pass
    # has no need of the moved weights.
    backward, content, forward = interface.read_modes.T[..., None]
    links, moved = relink_and_follow(
        old.links, write, old.precedence, backward * old.read_weights, forward * old.read_weights
    )
    found = content_weights(matrix, interface.read_keys, interface.read_strengths)
    read = note("read_weights", moved + content * found)
    reads = note("reads", mix(read, matrix))  # Eq. 4.
    return Memory(matrix, usage, precedence, links, write, read, reads)
