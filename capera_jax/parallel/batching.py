"""Batches of a few fixed shapes for inference, with their real rows spread over the devices.

Each shape costs a compilation, which on an accelerator takes far longer than a batch's padding.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Shaped

from capera_jax.parallel.devices import on_cpu
from capera_jax.parallel.sharding import round_up

# `caption` takes this many windows first, so that captions come soon, and then this many at a time.
# They share a search, whose steps cost hardly more for many than for one.
FIRST_WINDOWS, LATER_WINDOWS = 4, 16
# One clip of eight frames at 224 pixels keeps a CPU busy, and an accelerator wants 32.
VALUES_PER_CLIP = 8 * 224 * 224 * 3


class PaddedBatch(NamedTuple):
    """A batch of a fixed size, some of whose rows may be padding."""

    rows: Shaped[np.ndarray, "size ..."]
    places: list[int]  # Where each real row lies, in the order in which the rows came.


def is_one_cpu(mesh: Mesh) -> bool:
    """Returns whether the mesh is a single CPU, on which a row of padding costs as much as any."""
    return on_cpu() and mesh.size == 1


def window_sizes(shards: int) -> tuple[int, int]:
    """Returns how many windows `caption` takes for its first batch, and for each later one.

    A later batch grows with the devices, so that it fills the smaller of `clips_per_device`.
    """
    later = max(round_up(LATER_WINDOWS, shards), FIRST_WINDOWS * shards)
    return round_up(FIRST_WINDOWS, shards), later


def clips_per_device() -> tuple[int, int]:
    """Returns the two sizes of a device's batch when footage is captioned as it is read."""
    return (1, FIRST_WINDOWS) if on_cpu() else (FIRST_WINDOWS, LATER_WINDOWS)


def spread(rows: Sequence[np.ndarray] | np.ndarray, size: int, shards: int) -> PaddedBatch:
    """Deals the rows to the shards in turn. The last is repeated, so padding acts like data."""
    dealt = np.arange(size).reshape(-1, shards).T.ravel()  # For each place, which row it takes.
    padded = np.stack([rows[row] for row in dealt.clip(max=len(rows) - 1)])
    return PaddedBatch(padded, np.argsort(dealt)[: len(rows)].tolist())


def fixed_batches(
    rows: Iterable[np.ndarray], per_device: Sequence[int], shards: int
) -> Iterator[PaddedBatch]:
    """Yields the rows in batches that give each device one of the counts in `per_device`.

    A count is lowered where the rows are so large that fewer already keep a device busy.
    """
    stream = iter(rows)
    for first in stream:
        enough = max(VALUES_PER_CLIP * (1 if on_cpu() else 32) // first.size, 1)
        sizes = sorted(min(count, enough) * shards for count in per_device)
        waiting = [first, *itertools.islice(stream, sizes[-1] - 1)]
        while waiting:
            size = _size_for(len(waiting), sizes)
            yield spread(waiting[:size], size, shards)
            waiting = waiting[size:]


def _size_for(count: int, sizes: Sequence[int]) -> int:
    """Returns the least size that holds `count` rows, or a smaller one if half would be padding."""
    holding = min(size for size in sizes if size >= count)
    smaller = [size for size in sizes if size < count]
    return max(smaller) if smaller and 2 * count <= holding else holding
