"""Backpropagation through time on a CPU, where a step costs its arithmetic.

The gradients are those of a plain `lax.scan`. It adds these savings to those of `recurrence`:

- The loops stop at the given length, so trailing padding is never computed.
- The state is kept once a chunk. The backward pass replays a chunk to get the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from capera_jax.models.dnc.products import settled
from capera_jax.models.dnc.recurrence import Named, Recurrence, advance, kernel_gradient, take
from capera_jax.nn.array_types import Array, Float, Int, PyTree, Shaped


def chunks_for(steps: Any, chunk: int) -> Any:
    """Returns how many chunks hold so many steps. The last may be short."""
    return -(-steps // chunk)


class Sequences(NamedTuple):
    """Holds the inputs of every step. Only the features are differentiated."""

    features: Float[Array, "lanes time features"]
    flags: PyTree[Array, "lanes time"]
    length: Int[Array, ""]  # Steps from here on are skipped, and their outputs are zero.


def map_chunks(
    function: Callable[[Array], PyTree],
    x: Shaped[Array, "lanes time"],
    chunk: int,
    length: Int[Array, ""],
) -> PyTree[Array, "lanes time"]:
    """Computes `function(x)` by chunks, with zeros after the chunk in which `length` ends."""

    def fill(index: Array, results: PyTree) -> PyTree:
        first = index * chunk  # The last chunk slides back to fit.
        update = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=1)
        return jax.tree.map(update, results, function(lax.dynamic_slice_in_dim(x, first, chunk, 1)))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, x))
    return lax.fori_loop(0, chunks_for(length, chunk), fill, zeros)


def put(tree: PyTree, index: Array | int, rows: PyTree, axis: int = 0) -> PyTree:
    """Returns the arrays with one row of each replaced."""

    def with_row(x: Array, row: Array) -> Array:
        return lax.dynamic_update_index_in_dim(x, row, index, axis, allow_negative_indices=False)

    return jax.tree.map(with_row, tree, rows)


def zero_rows(count: int, tree: PyTree) -> PyTree:
    """Returns zeros with room for `count` copies of each array."""
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), tree)


class Chunk(NamedTuple):
    """Holds a chunk's steps, and the start of the window that contains them.

    The last window slides back to fit, which spares a padded copy of the features.
    """

    first: Int[Array, ""]
    steps: Int[Array, ""]
    window: Int[Array, ""]


def open_chunk(model: Recurrence, data: Sequences, index: Any) -> tuple[Chunk, Any]:
    """Returns where a chunk lies, and the features and flags in its window."""
    first = index * model.chunk
    start = jnp.minimum(first, data.features.shape[1] - model.chunk)
    window = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, model.chunk, 1), data[:2])
    steps = jnp.minimum(model.chunk, data.length - first)
    return Chunk(first, steps, start), window


def forward(
    model: Recurrence,
    weights: PyTree,
    kernels: Named,
    state: PyTree,
    data: Sequences,
    save: bool = True,
) -> Any:
    """Returns the results of `unroll` and, with `save`, what `backward` needs."""
    time = data.features.shape[1]

    def run_step(fed: PyTree, state: PyTree, row: Any) -> Any:
        offsets, further = take(fed, row, 1)
        (state, output), (notes, _) = advance(model, kernels, state, offsets, further, {})
        return state, (output, notes if save else None)

    def run_chunk(index: Array, loop: Any) -> Any:
        state, records, checkpoints = loop
        chunk, window = open_chunk(model, data, index)
        fed = model.feed(weights, *window)

        def record(count: Array, loop: Any) -> Any:
            state, records = loop
            t = chunk.first + count
            state, row = run_step(fed, state, t - chunk.window)
            return state, put(records, t, row)

        checkpoints = put(checkpoints, index, state) if save else None
        return *lax.fori_loop(0, chunk.steps, record, (state, records)), checkpoints

    fed = jax.eval_shape(model.feed, weights, *open_chunk(model, data, 0)[1])
    records = zero_rows(time, jax.eval_shape(run_step, fed, state, 0)[1])
    checkpoints = zero_rows(chunks_for(time, model.chunk), state) if save else None
    state, (outputs, notes), checkpoints = lax.fori_loop(
        0, chunks_for(data.length, model.chunk), run_chunk, (state, records, checkpoints)
    )
    return (state, outputs), (weights, kernels, data, notes, checkpoints)


def backward(model: Recurrence, saved: Any, cotangents: Any) -> Any:
    """Goes from the last chunk to the first, replaying its states and then stepping back."""
    weights, kernels, data, notes, checkpoints = saved
    d_state, d_outputs = cotangents
    chunks = chunks_for(data.length, model.chunk)

    def rewind_chunk(count: Array, loop: Any) -> Any:
        d_state, totals, d_features, states = loop
        index = chunks - 1 - count
        chunk, (features, flags) = open_chunk(model, data, index)
        offsets, pull_feed, further = jax.vjp(
            lambda *x: model.feed(*x, flags), weights, features, has_aux=True
        )
        # The notes stand in for whatever the offsets reach, so their values do not matter.
        zeros = jax.tree.map(jnp.zeros_like, take(offsets, 0, 1))

        def redo(t: Array, state: PyTree, offsets: Named) -> Any:
            inputs = take(further, t - chunk.window, 1)
            return advance(model, kernels, state, offsets, inputs, take(notes, t))

        def replay(count: Array, loop: Any) -> Any:
            state, states = loop
            (state, _), _ = redo(chunk.first + count, state, zeros)
            state = settled(state)  # Otherwise XLA computes it twice, from a copy.
            return state, put(states, count + 1, state)

        def rewind(count: Array, loop: Any) -> Any:
            d_state, rows = loop
            t = chunk.first + chunk.steps - 1 - count
            state = take(states, t - chunk.first)
            _, pull, (_, operands) = jax.vjp(partial(redo, t), state, zeros, has_aux=True)
            d_state, d_offsets = pull((d_state, take(d_outputs, t)))
            return d_state, put(rows, t - chunk.window, (operands, d_offsets), 1)

        state = take(checkpoints, index)
        _, states = lax.fori_loop(0, chunk.steps - 1, replay, (state, put(states, 0, state)))
        shape = features.shape[:2]
        operands = {name: jnp.zeros((*shape, len(k)), k.dtype) for name, k in kernels.items()}
        rows = operands, jax.tree.map(jnp.zeros_like, offsets)
        d_state, rows = lax.fori_loop(0, chunk.steps, rewind, (d_state, rows))

        operands, d_offsets = rows
        d_weights, d_window = pull_feed(d_offsets)
        d_kernels = jax.tree.map(kernel_gradient, operands, d_offsets)
        totals = jax.tree.map(jnp.add, totals, (d_weights, d_kernels))
        d_window += lax.dynamic_slice_in_dim(d_features, chunk.window, model.chunk, 1)
        d_features = lax.dynamic_update_slice_in_dim(d_features, d_window, chunk.window, 1)
        return d_state, totals, d_features, states

    totals = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), (weights, kernels))
    states = zero_rows(model.chunk, d_state)  # Every chunk reuses it, so it is zeroed only once.
    d_state, totals, d_features, _ = lax.fori_loop(
        0, chunks, rewind_chunk, (d_state, totals, jnp.zeros_like(data.features), states)
    )
    d_weights, d_kernels = jax.tree.map(lambda d, x: d.astype(x.dtype), totals, (weights, kernels))
    return d_weights, d_kernels, d_state, Sequences._make((d_features, None, None))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def unroll(
    model: Recurrence, weights: PyTree, kernels: Named, state: PyTree, data: Sequences
) -> tuple[PyTree, Float[Array, "time lanes outputs"]]:
    """Returns the last state and every step's output."""
    return forward(model, weights, kernels, state, data, save=False)[0]


unroll.defvjp(forward, backward)
