"""The temporal link matrix of Graves et al. 2016, which records the order of the writes.

It is by far the largest part of the state, so a step's time goes into passes over it. The
gradient is written out to make few of them.
"""

from typing import Any

import jax
import jax.numpy as jnp

from capera_jax.models.dnc.products import match, matmul, mix, outer, settled
from capera_jax.nn.array_types import Array, Float

Links = Float[Array, "slots slots"]
SlotWeights = Float[Array, " slots"]
HeadWeights = Float[Array, "heads slots"]


def off_diagonal(links: Links) -> Links:
    """Zeroes the diagonal, since no slot follows itself."""
    return jnp.where(jnp.eye(len(links), dtype=bool), 0, links)


def fade(links: Links, write: SlotWeights) -> Links:
    """Weakens the links to and from the slots that are being written."""
    write = settled(write)
    return (1 - write[:, None] - write) * links


def relink(links: Links, write: SlotWeights, precedence: SlotWeights) -> Links:
    """Returns the new links. `links[i, j]` is how far slot i was written right after slot j."""
    return off_diagonal(fade(links, write) + outer(write[None], precedence[None]))


@jax.custom_vjp
def relink_and_follow(
    links: Links,
    write: SlotWeights,
    precedence: SlotWeights,
    backward: HeadWeights,
    forward: HeadWeights,
) -> tuple[Links, HeadWeights]:
    """Returns the new links, and `backward` moved one write back plus `forward` moved one on."""
    links = relink(links, write, precedence)
    return links, mix(backward, links) + match(forward, links)


def _gradients(arguments: Any, cotangents: tuple[Links, HeadWeights]) -> Any:
    old, write, precedence, backward, forward = arguments
    d_links, d_moved = cotangents
    new = relink(old, write, precedence)
    left, right = jnp.concatenate([backward, d_moved]), jnp.concatenate([d_moved, forward])
    # Four results need this sum. Unsettled, each would compute it again.
    d_new = settled(off_diagonal(d_links + outer(left, right)))
    # A write fades its row and its column. Products with ones add those up faster than `sum`,
    # into which the compiler would turn them back if the ones were a constant.
    faded, ones = d_new * old, 1 + 0 * write
    d_write = matmul(d_new, precedence) - matmul(faded, ones) - matmul(ones, faded)
    return fade(d_new, write), d_write, matmul(write, d_new), match(d_moved, new), mix(d_moved, new)


relink_and_follow.defvjp(lambda *arguments: (relink_and_follow(*arguments), arguments), _gradients)
