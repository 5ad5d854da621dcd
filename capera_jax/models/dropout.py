"""Dropout that does not depend on how a batch is packed, split or sharded."""

import jax
import jax.numpy as jnp

from capera_jax.models.arrays import Array, Float, Int, PRNGKeyArray


def dropout(
    x: Float[Array, "*batch width"],
    rate: float,
    key: PRNGKeyArray | None,
    ids: Int[Array, "*batch"],
) -> Float[Array, "*batch width"]:
    """Drops features of each vector by a mask drawn from `key` and that vector's id alone.

    Without a key, as at inference, nothing is dropped.
    """
    if key is None or rate == 0:
        return x
    width = x.shape[-1]

    def draw(id: Int[Array, ""]) -> Int[Array, " width"]:
        # Hashing is the whole cost, so each 32-bit draw decides two features.
        bits = jax.random.bits(jax.random.fold_in(key, id), (-(-width // 2),), jnp.uint32)
        return jax.lax.bitcast_convert_type(bits, jnp.uint16).reshape(-1)[:width]

    keep = jax.vmap(draw)(ids.reshape(-1)).reshape(x.shape) >= round(rate * 2**16)
    return jnp.where(keep, x / (1 - rate), 0)
