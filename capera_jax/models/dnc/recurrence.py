"""A recurrence, described so that its backward pass can be cheaper than that of a plain scan.

- A step notes on a `Tape` the values that are small but costly. Replays read them back, and
  the compiler drops the work that made them.
- A step's linear layers go through the tape too, so that a kernel's gradient is one matrix product
  for many steps, not an outer product for each.

`unroll` runs a recurrence on a CPU, and `static_unroll` on an accelerator.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from capera_jax.nn.array_types import Array, Float, PyTree
from capera_jax.nn.precision import einsum_float32

Named = dict[str, Array]
# A note returns the array that it is given, and marks it as worth keeping for the backward pass.
Note = Callable[[str, Array], Array]


@jax.custom_jvp
def recalled(computed: Array, known: Array) -> Array:
    """Returns the value of `known` with the derivative of `computed`, which equals it."""
    return known


recalled.defjvp(lambda primals, tangents: (primals[1], tangents[0]))


@dataclass
class Tape:
    """Holds what one step of one lane records, and reads back when it is replayed."""

    kernels: Named
    offsets: Named
    notes: Named
    operands: Named = field(default_factory=dict)

    def note(self, name: str, value: Array) -> Array:
        """Returns `value`, which only the first pass has to compute."""
        if name in self.notes:
            return recalled(value, self.notes[name])
        self.notes[name] = value
        return value

    def linear(self, name: str, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        """Returns `x` times the kernel of that name, plus this step's offset of that name."""
        kernel = self.kernels[name]
        self.operands[name] = x = x.astype(kernel.dtype)
        return self.note(name, einsum_float32("i,io->o", x, kernel) + self.offsets[name])


class Recurrence(NamedTuple):
    """Splits a recurrence into what can be done for many steps at once, and what cannot.

    `feed(weights, features, flags)` gives the offsets of the linear layers and any further
    inputs of `step`, all with axes (lanes, steps, ...). Only the offsets are differentiated.
    `step(tape, state, further)` gives one lane's next state and output.
    """

    feed: Callable[..., tuple[Named, PyTree]]
    step: Callable[[Tape, PyTree, PyTree], tuple[PyTree, Array]]
    chunk: int  # The backward pass holds the states of this many steps at once.


def take(tree: PyTree, index: Array | int, axis: int = 0) -> PyTree:
    """Returns one row of each array."""

    def row_of(x: Array) -> Array:
        return lax.dynamic_index_in_dim(x, index, axis, False, allow_negative_indices=False)

    return jax.tree.map(row_of, tree)


def advance(
    model: Recurrence, kernels: Named, state: PyTree, offsets: Named, further: PyTree, notes: Named
) -> tuple[tuple[PyTree, Array], tuple[Named, Named]]:
    """Runs one step of all lanes. It returns (state, output) and (notes, kernels' operands)."""

    def lane(state: PyTree, offsets: Named, further: PyTree, notes: Named) -> Any:
        tape = Tape(kernels, offsets, dict(notes))
        return model.step(tape, state, further), (tape.notes, tape.operands)

    return jax.vmap(lane)(state, offsets, further, notes)


def kernel_gradient(x: Float[Array, "*steps a"], d: Float[Array, "*steps b"]) -> Array:
    """Returns a kernel's gradient, from its operands and the gradients of its offsets."""
    steps = tuple(range(x.ndim - 1))
    return jnp.tensordot(x, d.astype(x.dtype), (steps, steps), preferred_element_type=jnp.float32)
