"""Cuts a stream of features into events at its change points, with no trained model."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import Float

from capera_jax.errors import defer_media_error
from capera_jax.media.spans import Span

Signal = Float[np.ndarray, "samples width"]
Boundaries = Callable[[Signal, float], list[int]]  # It takes samples and the seconds in one.

# A boundary must reduce the squared error of unit vectors, summed over seconds, by this much. That
# takes a distance of 0.8 between two scenes of 5 seconds, or of 0.45 between two of 15.
PENALTY = 1.5
SHORTEST = 2.0  # The least number of seconds between change points.


def change_points(samples: Signal, step: float) -> list[int]:
    """Returns the indices at which the samples, `step` seconds apart, change their direction."""
    shortest = math.ceil(SHORTEST / step)
    if len(samples) < 2 * shortest:
        return []
    directions = samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(min=1e-12)
    return optimal_partition(directions, PENALTY / step, shortest)


def optimal_partition(signal: Signal, penalty: float, shortest: int) -> list[int]:
    """Returns the cuts that minimise the pieces' squared error plus a penalty for each cut.

    This is exact dynamic programming. A piece's error is its sum of squares, which adds up to the
    same for every partition and is left out, minus its squared sum over its length.
    """
    count = len(signal)
    sums = np.concatenate([np.zeros((1, signal.shape[1])), signal.cumsum(axis=0)])
    squares = np.square(sums).sum(axis=1)
    least_cost = np.array([0, *[np.inf] * count])  # For the first 0, 1, 2, ... samples.
    last_cut = np.zeros(count + 1, int)
    # A piece cannot start and end in one block of `shortest` samples, so a block is done at once.
    for first in range(shortest, count + 1, shortest):
        ends, starts = np.arange(first, min(first + shortest, count + 1)), np.arange(first)
        lengths = ends[:, None] - starts
        squared_sums = squares[ends, None] + squares[:first] - 2 * sums[ends] @ sums[:first].T
        costs = np.where(lengths >= shortest, least_cost[:first] - squared_sums / lengths, np.inf)
        least_cost[ends], last_cut[ends] = costs.min(axis=1) + penalty, costs.argmin(axis=1)
    cuts = [count]
    while cut := int(last_cut[cuts[-1]]):
        cuts.append(cut)
    return cuts[:0:-1]


def events(
    samples: Iterable[Float[np.ndarray, " width"]],
    count: int,
    duration: float,
    longest: float,
    boundaries: Boundaries = change_points,
    first: int = 0,
) -> Iterator[Span]:
    """Yields spans of at most `longest` seconds, holding the samples of two such spans at a time.

    There are `count` samples in the whole duration, and `samples` begins with number `first`.
    """
    if not duration:
        yield 0.0, 0.0
        return
    step = duration / count
    most = max(math.floor(longest / step + 1e-6), 1)
    held = list[np.ndarray]()
    with defer_media_error(samples) as readable:
        while held := held + list(itertools.islice(readable, 2 * most - len(held))):
            edges = _at_most(most, [0, *boundaries(np.array(held, float), step), len(held)])
            if len(held) == 2 * most and first + len(held) < count:
                edges.pop()  # The last event may go on.
            yield from itertools.pairwise((first + edge) / count * duration for edge in edges)
            first, held = first + edges[-1], held[edges[-1] :]


def _at_most(most: int, edges: list[int]) -> list[int]:
    """Splits each gap of more than `most` samples into equal parts."""
    shorter = edges[:1]
    for start, end in itertools.pairwise(edges):
        parts = math.ceil((end - start) / most)
        shorter += [start + (end - start) * part // parts for part in range(1, parts + 1)]
    return shorter
