"""The consecutive DNC (Kim et al. 2020, section 3), as one scan over packed time."""

import math
from functools import partial
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.models.dnc import memory
from capera_jax.models.dnc.products import settled
from capera_jax.models.dnc.recurrence import Named, Recurrence, Tape
from capera_jax.models.dnc.static_unroll import chunk_that_fits, static_unroll
from capera_jax.models.dnc.unroll import Sequences, map_chunks, unroll
from capera_jax.models.lanes import Lanes
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.nn.dropout import Kept, drop, kept
from capera_jax.nn.precision import einsum_float32
from capera_jax.parallel.devices import on_cpu

FORGET_BIAS = 1.0  # The LSTM starts out remembering.
READ_EPSILON = 1e-4  # Reads much fainter than its root, as from an empty memory, stay faint.

FeedWeights = tuple[Array, Array, Array]  # These are the features' kernel and the two biases.
Key = PRNGKeyArray | None  # Without a key there is no dropout.
Rows = TypeVar("Rows", Array, np.ndarray)


class Carry(NamedTuple):
    """Holds the state of each lane, which is its memory and its controller's LSTM."""

    memory: memory.Memory
    cell: Float[Array, "lanes controller"]
    hidden: Float[Array, "lanes controller"]


class Flags(NamedTuple):
    """Holds all that the steps read beside their features."""

    video_start: Bool[Array, "lanes time"]
    event_start: Bool[Array, "lanes time"]
    valid: Bool[Array, "lanes time"]
    kept_inputs: Bool[Array, "lanes time features"] | None  # These are dropout's masks.
    kept_outputs: Bool[Array, "lanes time controller"] | None


@jax.custom_jvp
def scaled(x: Array, value: Float[Array, ""], gradient: Float[Array, ""]) -> Array:
    """Returns `x` times `value`, but multiplies the gradient by `gradient` instead."""
    return x * value


scaled.defjvp(lambda primals, tangents: (scaled(*primals), tangents[0] * primals[2]))


def unit_scale(x: Rows, epsilon: float = 1e-12) -> Rows:
    """Scales each row of a NumPy or JAX array to a root mean square of 1."""
    return x * ((x**2).mean(axis=-1, keepdims=True) + epsilon) ** -0.5


class DncEncoder(nn.Module):
    """Turns each event into the vector that starts its sentence (Eqs. 8-9 and 13)."""

    controller: int = 256
    slots: int = 256
    slot_width: int = 64
    read_heads: int = 4
    width: int = 1024
    dropout: float = 0.3
    context: bool = True
    cross_gradients: bool = False
    normalise: bool = False  # If so, each row of features is scaled to a root mean square of 1.
    normalise_reads: bool = False  # If so, each read vector is scaled in the same way.
    chunk: int | None = None  # The backward pass replays so many steps at once. None chooses.
    dtype: Any = jnp.float32

    @nn.nowrap
    def initial_carry(self, lanes: int) -> Carry:
        """Returns the all-zero state."""
        cell, hidden = jnp.zeros((2, lanes, self.controller), jnp.float32)
        return Carry(
            memory.empty(lanes, self.slots, self.slot_width, self.read_heads), cell, hidden
        )

    @nn.compact
    def __call__(
        self, inputs: Lanes, carry: Carry | None = None, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, "lanes*events 1 width"], Carry]:
        """Returns each event's vector, and each lane's state after its last valid step."""
        lanes, _, features = inputs.features.shape
        gates = 4 * self.controller
        reads_and_hidden = self.read_heads * self.slot_width + self.controller
        interface = sum(memory.interface_sizes(self.slot_width, self.read_heads))

        def kernel(name: str, rows: int, columns: int, axis: str | None = None) -> Any:
            init = nn.with_logical_partitioning(nn.initializers.lecun_normal(), ("embed", axis))
            return self.param(f"{name}_kernel", init, (rows, columns))

        # The controller has no tensor axis. That would cost a collective at every time step, and
        # together with fsdp, XLA partitions the backward loop wrongly.
        weights = (
            kernel("input", features, gates),
            self.param("gates_bias", nn.initializers.zeros, (gates,)),
            self.param("interface_bias", nn.initializers.zeros, (interface,)),
        )
        kernels = {
            "gates": kernel("gates", reads_and_hidden, gates).astype(self.dtype),
            "interface": kernel("interface", self.controller, interface).astype(self.dtype),
        }
        carry = self.initial_carry(lanes) if carry is None else carry
        run = self.run_on_cpu if on_cpu() else self.run_on_accelerator
        carry, outputs = run(weights, kernels, carry, inputs, key)
        last = jnp.take_along_axis(outputs.swapaxes(0, 1), inputs.ends[..., None], 1)
        last = last.reshape(-1, 1, reads_and_hidden).astype(self.dtype)
        output_kernel = kernel("output", reads_and_hidden, self.width, "mlp").astype(self.dtype)
        return last @ output_kernel, carry  # Eq. 9.

    @nn.nowrap
    def run_on_cpu(
        self, weights: FeedWeights, kernels: Named, carry: Carry, inputs: Lanes, key: Key
    ) -> tuple[Carry, Float[Array, "time lanes outputs"]]:
        """Returns the last state and each step's output, from loops that stop with the data."""
        lanes, time, features = inputs.features.shape
        # A square root needs the least memory. Under 128 rows, the features' product is slow.
        chunk = min(self.chunk or max(math.isqrt(time), 128 // lanes), time)
        length = inputs.valid.sum(1).max()
        # Drawn at once, the masks would have a CPU hold every word of the hash in memory.
        masks = map_chunks(partial(self.masks, features, key), inputs.ids, chunk, length)
        flags = Flags(inputs.video_start, inputs.event_start, inputs.valid, *masks)
        model = Recurrence(self.feed, self.step, chunk)
        return unroll(model, weights, kernels, carry, Sequences(inputs.features, flags, length))

    @nn.nowrap
    def run_on_accelerator(
        self, weights: FeedWeights, kernels: Named, carry: Carry, inputs: Lanes, key: Key
    ) -> tuple[Carry, Float[Array, "time lanes outputs"]]:
        """Returns the last state and each step's output, from loops of a fixed length."""
        _, time, features = inputs.features.shape
        # cuBLAS needs a multiple of 8 columns. XLA would pad the kernel again at every step.
        kernel, gates_bias, interface_bias = weights
        padding = (0, -len(interface_bias) % 8)
        weights = (kernel, gates_bias, jnp.pad(interface_bias, padding))
        kernels = kernels | {"interface": jnp.pad(kernels["interface"], ((0, 0), padding))}
        masks = self.masks(features, key, inputs.ids)
        flags = Flags(inputs.video_start, inputs.event_start, inputs.valid, *masks)
        model = Recurrence(self.feed, self.step, self.chunk or chunk_that_fits(carry, time))
        return static_unroll(model, weights, kernels, carry, inputs.features, flags)

    @nn.nowrap
    def masks(
        self, features: int, key: PRNGKeyArray | None, ids: Int[Array, "lanes time"]
    ) -> tuple[Kept | None, Kept | None]:
        """Returns dropout's masks for these steps' features and the controller's outputs."""
        input_key, output_key = (None, None) if key is None else jax.random.split(key)
        return (
            kept(self.dropout, input_key, ids, features),
            kept(self.dropout, output_key, ids, self.controller),
        )

    @nn.nowrap
    def feed(
        self,
        weights: FeedWeights,
        features: Float[Array, "lanes chunk features"],
        flags: Flags,
    ) -> tuple[Named, tuple[Array, ...]]:
        """Computes what needs no state for a whole chunk: the inputs' part of Eq. 8, and masks."""
        kernel, gates_bias, interface_bias = weights
        video_start, event_start, valid, kept_inputs, kept_outputs = flags
        features = jnp.where(valid[..., None], features.astype(self.dtype), 0)
        if self.normalise:
            features = unit_scale(features)
        features = drop(features, self.dropout, kept_inputs)
        gates = einsum_float32("ltf,fg->ltg", features, kernel.astype(self.dtype))
        offsets = {
            "gates": gates + gates_bias,
            "interface": jnp.broadcast_to(interface_bias, (*valid.shape, len(interface_bias))),
        }
        mask = drop(jnp.ones((*valid.shape, self.controller)), self.dropout, kept_outputs)
        return offsets, (mask, video_start & valid, event_start & valid, valid)

    @nn.nowrap
    def step(self, tape: Tape, old: Carry, inputs: tuple[Array, ...]) -> tuple[Carry, Array]:
        """Runs one step of one lane, and returns its new state and its output."""
        mask, video_start, event_start, valid = inputs
        forget = video_start if self.context else event_start  # This empties the memory.
        cut = forget if self.cross_gradients else event_start  # This stops the gradient.
        # Factors fuse into the passes over the memory; `where` would slow those down.
        keep, flow = settled((1.0 - forget, 1.0 - cut))
        state = jax.tree.map(lambda x: scaled(x, keep, flow), old.memory)
        cell, hidden = (jnp.where(event_start, 0, x) for x in (old.cell, old.hidden))

        gates = tape.linear("gates", jnp.append(self.reads(state), hidden))  # Eq. 8.
        i, f, g, o = jnp.split(gates, 4)
        cell = nn.sigmoid(f + FORGET_BIAS) * cell + nn.sigmoid(i) * jnp.tanh(g)
        hidden = nn.sigmoid(o) * jnp.tanh(cell)
        output = hidden * mask
        interface = memory.parse(tape.linear("interface", output), self.slot_width, self.read_heads)
        interface = interface._replace(write_gate=interface.write_gate * valid)
        state = memory.step(state, interface, tape.note)

        # On padding the closed write gate has left the two large arrays as they were.
        new = jax.tree.map(partial(jnp.where, valid), Carry(state, cell, hidden), old)
        new = new._replace(memory=new.memory._replace(matrix=state.matrix, links=state.links))
        return new, jnp.append(self.reads(state), output) * valid

    @nn.nowrap
    def reads(self, state: memory.Memory) -> Float[Array, "heads width"]:
        """Returns the read vectors, as the controller and the decoder get them.

        An untrained memory spreads its reads and writes over many slots, so its read vectors are
        tiny beside the features. Normalised, they count from the first update.
        """
        return unit_scale(state.reads, READ_EPSILON) if self.normalise_reads else state.reads
