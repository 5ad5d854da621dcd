"""Backpropagation through time on an accelerator, where a step costs the kernels that it launches.

The gradients are those of a plain `lax.scan`. It adds these savings to those of `recurrence`:

- Every loop has a fixed length. Otherwise a GPU would report to the host at every step.
- If the states of all steps fit in a budget, they are kept. If not, the state is kept once a
  chunk, and the backward pass replays a chunk to get the rest.
- The backward pass linearises all steps of a chunk at once, so its loop holds only the work that
  depends on the cotangent.
- A step writes all that it keeps with one kernel.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from capera_jax.models.dnc.recurrence import Named, Recurrence, advance, kernel_gradient, take
from capera_jax.nn.array_types import Array, Float, Int, PyTree
from capera_jax.parallel.sharding import nbytes

# All lanes' states may take this many bytes. The backward pass needs about three times as much.
STATES_BUDGET = 2**30

Fed = tuple[Named, PyTree]  # `Recurrence.feed` returns this. Here time is the first axis.


def chunk_that_fits(state: PyTree, time: int) -> int:
    """Returns `time` if so many states fit in the budget, and otherwise the cheapest chunk."""
    return time if time * nbytes(state) <= STATES_BUDGET else math.isqrt(time)


class Packed(flax.struct.PyTreeNode):
    """Holds a tree of arrays as one vector, with the function that restores the tree."""

    vector: Array
    unravel: Callable[[Array], PyTree] = flax.struct.field(pytree_node=False)


def scan(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree[Array, "steps ..."],
    reverse: bool = False,
) -> tuple[PyTree, PyTree[Array, "steps lanes ..."]]:
    """Runs `lax.scan` in a form whose body XLA can launch as one command buffer (a CUDA graph)."""
    # XLA turns a slice at an index that it can foresee into a copy that the host must issue, which
    # cuts the command buffer in two. The barrier hides the index, so the slices stay in kernels.
    hidden_zero = lax.optimization_barrier(jnp.int32(0))

    def packing_step(carry: PyTree, t: Int[Array, ""]) -> tuple[PyTree, Packed]:
        carry, outputs = step(carry, take(inputs, t + hidden_zero))
        return carry, jax.vmap(lambda lane: Packed(*ravel_pytree(lane)))(outputs)

    times = jnp.arange(len(jax.tree.leaves(inputs)[0]))
    carry, packed = lax.scan(packing_step, carry, times, reverse=reverse)
    return carry, jax.vmap(jax.vmap(packed.unravel))(packed.vector)


def forward(model: Recurrence, kernels: Named, state: PyTree, fed: Fed) -> Any:
    """Returns the results of `scan_chunks`, and what `backward` needs."""
    keeps_all = len(jax.tree.leaves(fed)[0]) == 1

    def run_step(state: PyTree, fed: Fed) -> Any:
        (new, output), (notes, _) = advance(model, kernels, state, *fed, {})
        return new, (output, notes, state if keeps_all else None)

    def run_chunk(first: PyTree, fed: Fed) -> Any:
        last, (outputs, notes, states) = scan(run_step, first, fed)
        return last, (outputs, notes, first, states)

    state, (outputs, *kept) = lax.scan(run_chunk, state, fed)
    return (state, outputs), (kernels, fed, *kept)


def replay(model: Recurrence, kernels: Named, first: PyTree, fed: Fed, notes: Named) -> PyTree:
    """Returns the state before each step of a chunk."""

    def redo(state: PyTree, inputs: tuple[Fed, Named]) -> tuple[PyTree, PyTree]:
        fed, notes = inputs
        (new, _), _ = advance(model, kernels, state, *fed, notes)
        return new, state

    return scan(redo, first, (fed, notes))[1]


@jax.tree_util.register_static
class KernelName(str):
    """Takes a kernel's place in a tree. It has no leaves."""


def without_kernels(tree: PyTree, kernels: Named) -> PyTree:
    """Returns the tree with a name in place of each leaf that is one of the kernels."""
    names = {id(kernel): KernelName(name) for name, kernel in kernels.items()}
    return jax.tree.map(lambda leaf: names.get(id(leaf), leaf), tree)


def with_kernels(tree: PyTree, kernels: Named) -> PyTree:
    """Undoes `without_kernels`."""

    def is_name(leaf: Any) -> bool:
        return isinstance(leaf, KernelName)

    return jax.tree.map(lambda x: kernels[x] if is_name(x) else x, tree, is_leaf=is_name)


def rewind(
    model: Recurrence, kernels: Named, states: PyTree, fed: Fed, notes: Named, cotangents: Any
) -> tuple[PyTree, tuple[Named, Named]]:
    """Returns the gradients of a chunk's first state and offsets, and the kernels' operands."""

    def linearise(state: PyTree, fed: Fed, notes: Named) -> tuple[PyTree, Named]:
        offsets, further = fed

        def step(state: PyTree, offsets: Named) -> Any:
            return advance(model, kernels, state, offsets, further, notes)

        _, pullback, (_, operands) = jax.vjp(step, state, offsets, has_aux=True)
        # A pullback is a tree of the arrays that it needs. `vmap` would copy each for every step.
        return without_kernels(pullback, kernels), operands

    def step_back(d_state: PyTree, inputs: tuple[PyTree, Array]) -> tuple[PyTree, Named]:
        pullback, d_output = inputs
        return with_kernels(pullback, kernels)((d_state, d_output))

    d_state, d_outputs = cotangents
    pullbacks, operands = jax.vmap(linearise)(states, fed, notes)
    d_state, d_offsets = scan(step_back, d_state, (pullbacks, d_outputs), reverse=True)
    return d_state, (d_offsets, operands)


def backward(model: Recurrence, saved: Any, cotangents: Any) -> Any:
    """Goes back through the chunks, from the last to the first."""
    kernels, *by_chunk = saved
    d_state, d_outputs = cotangents

    def rewind_chunk(d_state: PyTree, inputs: Any) -> Any:
        fed, notes, first, states, d_outputs = inputs
        if states is None:
            states = replay(model, kernels, first, fed, notes)
        return rewind(model, kernels, states, fed, notes, (d_state, d_outputs))

    d_state, (d_offsets, operands) = lax.scan(
        rewind_chunk, d_state, (*by_chunk, d_outputs), reverse=True
    )
    # This is outside the loops, so that devices which share the lanes sum their parts only once.
    d_kernels = {
        name: kernel_gradient(operands[name], d_offsets[name]).astype(kernel.dtype)
        for name, kernel in kernels.items()
    }
    return d_kernels, d_state, (d_offsets, None)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def scan_chunks(
    model: Recurrence, kernels: Named, state: PyTree, fed: Fed
) -> tuple[PyTree, Float[Array, "chunks chunk lanes outputs"]]:
    """Returns the last state and every step's output. Time in `fed` is cut into chunks."""

    def run_step(state: PyTree, fed: Fed) -> tuple[PyTree, Array]:
        return advance(model, kernels, state, *fed, {})[0]

    return lax.scan(partial(scan, run_step), state, fed)


scan_chunks.defvjp(forward, backward)


def static_unroll(
    model: Recurrence,
    weights: PyTree,
    kernels: Named,
    state: PyTree,
    features: Float[Array, "lanes time features"],
    flags: PyTree[Array, "lanes time"],
) -> tuple[PyTree, Float[Array, "time lanes outputs"]]:
    """Returns the last state and every step's output.

    Time is padded to equal chunks, so a step that is fed zeros must leave the state as it is.
    """
    time = features.shape[1]
    chunks = math.ceil(time / model.chunk)
    chunk = math.ceil(time / chunks)

    def in_chunks(x: Array) -> Array:
        padding = [(0, chunks * chunk - time), *[(0, 0)] * (x.ndim - 1)]
        by_time = jnp.pad(x.swapaxes(0, 1), padding)
        return by_time.reshape(chunks, chunk, *by_time.shape[1:])

    fed = jax.tree.map(in_chunks, model.feed(weights, features, flags))
    state, outputs = scan_chunks(model, kernels, state, fed)
    return state, lax.collapse(outputs, 0, 2)[:time]
