"""Finds events with a trained localiser, on a mesh."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh

from capera_jax.media.spans import Span
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.localiser.choosing import choose
from capera_jax.models.localiser.timelines import LEAST_SECONDS, VideoSection, make_timelines
from capera_jax.nn.variables import Variables
from capera_jax.parallel.sharding import (
    batch_sharding,
    batch_shards,
    batches_of_one_size,
    put,
    to_host,
)


class EventLocaliser:
    """Runs a model's localiser on whole videos, and chooses their events from its rates."""

    def __init__(
        self, model: CaptionModel, mesh: Mesh, batch_size: int, cells: int, density: float
    ) -> None:
        self._mesh, self._batch_size, self._cells, self._density = mesh, batch_size, cells, density
        rates = partial(model.apply, method="rates")
        self._rates = jax.jit(rates, out_shardings=batch_sharding(mesh))

    @staticmethod
    def divide(variables: Variables, rows: int, duration: float) -> list[tuple[range, Span]]:
        """Cuts a video's rows into equal sections, about as long as the longest training video."""
        longest = max(float(variables["constants"]["localiser"]["longest"]), LEAST_SECONDS)
        count = min(max(round(duration / longest), 1), rows)
        edges = itertools.pairwise(rows * part // count for part in range(count + 1))
        return [(range(i, j), (i / rows * duration, j / rows * duration)) for i, j in edges]

    def events(
        self, variables: Variables, sections: Iterable[VideoSection]
    ) -> Iterator[list[Span]]:
        """Yields each section's events, in the video's own time. Every host must call it."""
        shards = batch_shards(self._mesh)
        for batch, size in batches_of_one_size(sections, self._batch_size, shards):
            timelines = make_timelines(batch, (size, self._cells, batch[0].rows.shape[1]))
            rates = to_host(self._rates(variables, put(timelines, batch_sharding(self._mesh))))
            for section, own, cells in zip(batch, rates, timelines.cells, strict=False):
                times = np.linspace(section.start, section.end, cells + 1).tolist()
                yield [(times[i], times[j]) for i, j in choose(own, self._density)]
