"""Dropout that does not depend on how a batch is packed, split or sharded."""

import jax
import jax.numpy as jnp

from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray

Kept = Bool[Array, "*batch width"]


def kept(
    rate: float, key: PRNGKeyArray | None, ids: Int[Array, "*batch"], width: int
) -> Kept | None:
    """Draws which features each vector keeps, from `key` and that vector's id alone.

    Without a key, as at inference, it returns None.
    """
    if key is None or rate == 0:
        return None

    def draw(id: Int[Array, ""]) -> Int[Array, " width"]:
        # Hashing is the whole cost, so each 32-bit draw decides two features.
        bits = jax.random.bits(jax.random.fold_in(key, id), ((width + 1) // 2,), jnp.uint32)
        return jax.lax.bitcast_convert_type(bits, jnp.uint16).reshape(-1)[:width]

    return jax.vmap(draw)(ids.reshape(-1)).reshape(*ids.shape, width) >= round(rate * 2**16)


def drop(
    x: Float[Array, "*batch width"], rate: float, keep: Kept | None
) -> Float[Array, "*batch width"]:
    """Applies a mask from `kept`, and scales what remains so that its mean stays the same."""
    return x if keep is None else jnp.where(keep, x / (1 - rate), 0)


def dropout(
    x: Float[Array, "*batch width"],
    rate: float,
    key: PRNGKeyArray | None,
    ids: Int[Array, "*batch"],
) -> Float[Array, "*batch width"]:
    """Drops features at this rate. Without a key, as at inference, it returns `x`."""
    return drop(x, rate, kept(rate, key, ids, x.shape[-1]))
