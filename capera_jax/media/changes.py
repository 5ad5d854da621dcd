"""Cuts a stream of features into events where it changes. Nothing is trained."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import Float

from capera_jax.errors import defer_media_error
from capera_jax.media.spans import Span

Signal = Float[np.ndarray, "samples width"]
Boundaries = Callable[[Signal, float], list[int]]  # Given samples, and the seconds in one.

# A boundary must take this much off the squared error of unit vectors, summed over seconds. That
# takes a distance of 0.8 between two scenes of 5 seconds, or of 0.45 between two of 15.
PENALTY = 1.5
SHORTEST = 2.0  # Seconds between change points.


def change_points(samples: Signal, step: float) -> list[int]:
    """Where the samples' direction changes for long enough, by least squares (Killick's PELT)."""
    import ruptures  # Slow to import.

    shortest = math.ceil(SHORTEST / step)
    if len(samples) < 2 * shortest:
        return []
    directions = samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(min=1e-12)
    search = ruptures.KernelCPD("linear", min_size=shortest).fit(directions)
    return [int(place) for place in search.predict(pen=PENALTY / step)[:-1]]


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
    """Cuts each gap that is longer into equal parts."""
    shorter = edges[:1]
    for start, end in itertools.pairwise(edges):
        parts = math.ceil((end - start) / most)
        shorter += [start + (end - start) * part // parts for part in range(1, parts + 1)]
    return shorter
