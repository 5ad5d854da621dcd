"""Chooses the frames that stand for an event by what they show."""

import numpy as np
from jaxtyping import Float

from capera_jax.media.thumbnails import COLOURS, LAYOUT_WEIGHT, distance

# Other frames replace the even ones only if they lower the mean squared distance from a thumbnail
# to its nearest chosen one by this much. A steady event then needs no frame that was not foreseen.
LEAST_GAIN = 0.01
ALIKE = 0.3  # Thumbnails that lie nearer than this show the same things, a little moved at most.
FLAT = 4 / 255  # A thumbnail whose pixels deviate by less than this is of a fade or a flash.


def representative_times(
    even: list[float],
    times: Float[np.ndarray, " samples"],
    descriptors: Float[np.ndarray, "samples width"],
) -> list[float]:
    """Returns as many times as `even` has, such that all of an event looks like one of them.

    They are the thumbnails' k-medoids, which are sought by swaps from the evenly spaced times.
    """
    if len(times) <= len(even):
        return even
    chosen = abs(times - np.array(even)[:, None]).argmin(axis=1)
    layouts = descriptors[:, COLOURS:]
    shows_something = layouts.std(axis=1) * layouts.shape[1] ** 0.5 > FLAT * LAYOUT_WEIGHT
    if not shows_something.any():
        return even
    squares = np.square(descriptors).sum(axis=1)
    distances = (squares[:, None] + squares - 2 * descriptors @ descriptors.T)[:, shows_something]
    even_cost = distances[chosen].min(axis=0).mean()
    for slot in [*range(len(even))] * 2:  # A second round settles what the first has moved.
        others = distances[np.delete(chosen, slot)].min(axis=0, initial=np.inf)
        costs = np.minimum(distances, others).mean(axis=1)
        chosen[slot] = np.where(shows_something, costs, np.inf).argmin()
    return sorted(times[chosen].tolist()) if costs[chosen[-1]] < even_cost - LEAST_GAIN else even


def look_alike(
    chosen: list[float],
    times: Float[np.ndarray, " samples"],
    descriptors: Float[np.ndarray, "samples width"],
) -> bool:
    """Returns whether the frames at the chosen times all look like the first of them."""
    if not len(times):
        return False
    first, *others = descriptors[abs(times - np.array(chosen)[:, None]).argmin(axis=1)]
    return all(distance(first, other) < ALIKE for other in others)
