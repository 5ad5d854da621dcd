"""What every decoder shares: packed captions, a tied embedding table and the search state."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.nn.array_types import Array, Float, Int, Shaped
from capera_jax.nn.layers import NEVER
from capera_jax.nn.linear import weight
from capera_jax.nn.precision import einsum_float32
from capera_jax.parallel.sharding import round_up

Contexts = Float[Array, "events prefix width"]


class Captions(NamedTuple):
    """Captions end to end in rows. A row has a few slots, each for one event's context."""

    contexts: Int[Array, "rows slots"]  # Which of the encoder's contexts fills each slot.
    context_ids: Int[Array, "rows slots"]  # Place in the whole batch, for dropout.
    tokens: Int[Array, "rows length"]
    targets: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]  # 0 where a caption starts.
    slots: Int[Array, "rows length"]  # Whose caption a token is; -1 on padding.
    ids: Int[Array, "rows length"]  # Place in the whole batch, for dropout.

    @property
    def owners(self) -> Int[Array, "rows length"]:
        """Which of the encoder's contexts each token belongs to."""
        return jnp.take_along_axis(self.contexts, jnp.maximum(self.slots, 0), axis=1)

    def count_events(self) -> Int[Array, ""]:
        return (self.slots.max(axis=-1) + 1).sum()


class SearchState(NamedTuple):
    """A decoder's state between two steps of the search. Any pair will do."""

    shared: Any  # Arrays with a leading [events] axis, which the search leaves alone.
    beams: Any  # Arrays with leading [events, beams] axes, which follow their beams.


def look_up(
    table: Shaped[Array, "vocab width"], tokens: Int[Array, "*batch"]
) -> Shaped[Array, "*batch width"]:
    """Returns `table[tokens]`.

    With one axis of tokens, devices exchange only their parts of a sharded table's gradient. With
    more, XLA would copy all of it to every device.
    """
    return jnp.asarray(table)[tokens.reshape(-1)].reshape(*tokens.shape, -1)


class TiedEmbedding(nn.Module):
    """One table for input and output, padded to a multiple of 128 so that it always shards."""

    size: int
    width: int
    dtype: Any = jnp.float32

    def setup(self) -> None:
        """Declares the table."""
        shape = round_up(self.size, 128), self.width
        self.table = weight(self, "table", shape, ("vocab", "embed"))

    def __call__(self, tokens: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        return look_up(self.table, tokens).astype(self.dtype)

    def logits(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        table = self.table.astype(self.dtype)
        logits = einsum_float32("...d,vd->...v", x, table)
        return logits + jnp.where(jnp.arange(len(table)) < self.size, 0, NEVER)

    def logprobs(
        self, x: Float[Array, "rows length width"], captions: Captions
    ) -> Float[Array, "rows length"]:
        """The log-probability of each target."""
        # A product with the target's own row spares several passes over all the logits.
        target = (x.astype(jnp.float32) * self(captions.targets)).sum(axis=-1)
        # With more axes than a matrix has, a CPU would transpose the logits for the gradient.
        total = jax.nn.logsumexp(self.logits(x.reshape(-1, self.width)), axis=-1)
        return target - total.reshape(target.shape)


def subkey(key: Array | None, number: int) -> Array | None:
    """A key of its own for each place that drops out; None stays None."""
    return None if key is None else jax.random.fold_in(key, number)
