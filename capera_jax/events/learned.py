"""Finds events with a trained localiser, on a mesh."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from capera_jax.annotations.segments import Span
from capera_jax.events.choosing import choose
from capera_jax.models.array_types import Variables
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.localiser import Timelines
from capera_jax.sharding import batch_shards, batches_of_one_size, by_rows, put, to_host

LEAST_SECONDS = 0.01  # In a cell. A photo has none, and the model takes their logarithm.


class Stretch(NamedTuple):
    """A video's features from one time to another. The rows are equal slices of that time."""

    rows: Float[np.ndarray, "rows width"]
    start: float
    end: float


def lay_out(stretches: Sequence[Stretch], shape: tuple[int, int, int], events: int = 0) -> Any:
    """`Timelines` of NumPy arrays, with room for so many events. `shape` is the features'."""
    videos, most, _ = shape
    arrays: dict[str, Any] = {
        "features": np.zeros(shape, np.float32),
        "cells": np.zeros(videos, np.int32),
        "seconds": np.ones(videos, np.float32),
        "events": np.zeros((videos, events, 2), np.int32),
        "ids": np.zeros(videos, np.int32),
    }
    for place, (rows, start, end) in enumerate(stretches):
        cells = min(len(rows), most)
        edges = np.linspace(0, len(rows), cells + 1).round().astype(int)
        means = np.add.reduceat(rows, edges[:-1], dtype=np.float32) / np.diff(edges)[:, None]
        arrays["features"][place, :cells], arrays["cells"][place] = means, cells
        arrays["seconds"][place] = max((end - start) / cells, LEAST_SECONDS)
    return Timelines(**arrays)


class Finder:
    def __init__(
        self, model: CaptionModel, mesh: Mesh, batch_size: int, cells: int, density: float
    ) -> None:
        self._mesh, self._batch_size, self._cells, self._density = mesh, batch_size, cells, density
        self._rates = jax.jit(partial(model.apply, method="rates"), out_shardings=by_rows(mesh))

    @staticmethod
    def divide(variables: Variables, rows: int, duration: float) -> list[tuple[range, Span]]:
        """A video's rows in equal stretches, about as long as the longest that was trained on."""
        longest = max(float(variables["constants"]["localiser"]["longest"]), LEAST_SECONDS)
        count = min(max(round(duration / longest), 1), rows)
        edges = itertools.pairwise(rows * part // count for part in range(count + 1))
        return [(range(i, j), (i / rows * duration, j / rows * duration)) for i, j in edges]

    def events(self, variables: Variables, stretches: Iterable[Stretch]) -> Iterator[list[Span]]:
        """Those of each stretch, in the video's time. Every host must ask."""
        shards = batch_shards(self._mesh)
        for batch, size in batches_of_one_size(stretches, self._batch_size, shards):
            timelines = lay_out(batch, (size, self._cells, batch[0].rows.shape[1]))
            rates = to_host(self._rates(variables, put(timelines, by_rows(self._mesh))))
            for stretch, own, cells in zip(batch, rates, timelines.cells, strict=False):
                times = np.linspace(stretch.start, stretch.end, cells + 1).tolist()
                yield [(times[i], times[j]) for i, j in choose(own, self._density)]
