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
    """Holds captions end to end in rows. A row has a few slots, each for one event's context."""

    contexts: Int[Array, "rows slots"]  # This names the context that fills each slot.
    context_ids: Int[Array, "rows slots"]  # Dropout uses this place in the whole batch.
    tokens: Int[Array, "rows length"]
    targets: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]  # This is 0 where a caption starts.
    slots: Int[Array, "rows length"]  # This is each token's slot, or -1 on padding.
    ids: Int[Array, "rows length"]  # Dropout uses this place in the whole batch.

    @property
    def owners(self) -> Int[Array, "rows length"]:
        """The index of the context that each token belongs to."""
        return jnp.take_along_axis(self.contexts, jnp.maximum(self.slots, 0), axis=1)

    def count_events(self) -> Int[Array, ""]:
        """Returns the number of slots that are in use."""
        return (self.slots.max(axis=-1) + 1).sum()


class SearchState(NamedTuple):
    """Holds a decoder's state between two steps of the search. A plain pair also works."""

    shared: Any  # The search leaves these arrays alone.
    beams: Any  # These arrays begin with [events, beams], and are reordered with the beams.


def look_up(
    table: Shaped[Array, "vocab width"], tokens: Int[Array, "*batch"]
) -> Shaped[Array, "*batch width"]:
    """Returns `table[tokens]`.

    With one axis of tokens, devices exchange only their parts of a sharded table's gradient. With
    more, XLA would copy all of it to every device.
    """
    return jnp.asarray(table)[tokens.reshape(-1)].reshape(*tokens.shape, -1)


class TiedEmbedding(nn.Module):
    """Uses one table for input and output, padded to a multiple of 128 so that it shards."""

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
        """Returns the float32 logits of the next token, with the table's padding ruled out."""
        table = self.table.astype(self.dtype)
        logits = einsum_float32("...d,vd->...v", x, table)
        return logits + jnp.where(jnp.arange(len(table)) < self.size, 0, NEVER)

    def logprobs(
        self, x: Float[Array, "rows length width"], captions: Captions
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target."""
        # A product with the target's own row spares several passes over all the logits.
        target = (x.astype(jnp.float32) * self(captions.targets)).sum(axis=-1)
        # With more axes than a matrix has, a CPU would transpose the logits for the gradient.
        total = jax.nn.logsumexp(self.logits(x.reshape(-1, self.width)), axis=-1)
        return target - total.reshape(target.shape)


def subkey(key: Array | None, number: int) -> Array | None:
    """Returns a separate key for each numbered use of dropout, or None if there is no key."""
    return None if key is None else jax.random.fold_in(key, number)
