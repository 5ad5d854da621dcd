"""Whole videos with the times of their events, on which a localiser is trained and scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import grain
import jax
import numpy as np
from jaxtyping import Float, Int

from capera_jax.annotations.records import Example
from capera_jax.data.layouts import Item, ItemReader
from capera_jax.models.localiser.model import Timelines
from capera_jax.models.localiser.timelines import VideoSection, make_timelines
from capera_jax.parallel.sharding import HostShard, round_up

SAMPLED_VIDEOS, SAMPLED_ROWS = 256, 32
BLUR = 2.0  # The standard deviation of the noise's blur, in cells.


@dataclass(frozen=True)
class WholeVideos:
    """A split as the localiser reads it."""

    examples: Sequence[Example]  # These are all the videos of the split.
    items: Sequence[Item]  # There is one for each video that can be read.
    read: ItemReader
    cells: int
    width: int
    most_events: int
    noise: float = 0.0
    batch_size: int = 0  # With 0, a step has as many videos as the captioner has items.

    def sample(self) -> Float[np.ndarray, "rows width"]:
        """Returns rows of features from all over the split."""
        videos = map(self.read, self.items[:: math.ceil(len(self.items) / SAMPLED_VIDEOS)])
        return np.concatenate(
            [rows[:: math.ceil(len(rows) / SAMPLED_ROWS)].copy() for rows in videos]
        )

    def batches(
        self, steps: grain.MapDataset[list[Item]], seed: int, parts: int, share: HostShard
    ) -> grain.MapDataset[Timelines]:
        """Returns this host's share of each step's videos, in `parts` microbatches."""

        def batch(step: int, items: Sequence[Item]) -> Timelines:
            groups = np.array_split(np.arange(len(items)), parts)
            own = share.rows(round_up(len(groups[0]), share.shards))
            places = [[group[row] for row in own if row < len(group)] for group in groups]
            filled = [self._fill(items, chosen, len(own), [seed, step, 3]) for chosen in places]
            return jax.tree.map(lambda *arrays: np.stack(arrays), *filled)

        return steps.map_with_index(batch)

    def _fill(
        self, items: Sequence[Item], places: Sequence[int], rows: int, seed: Sequence[int]
    ) -> Timelines:
        chosen = [items[place] for place in places]
        videos = [VideoSection(self.read(i), 0, self.examples[i.index].duration) for i in chosen]
        timelines = make_timelines(videos, (rows, self.cells, self.width), self.most_events)
        for row, (place, item) in enumerate(zip(places, chosen, strict=True)):
            rng, cells = np.random.default_rng([*seed, place]), timelines.cells[row]
            exact = np.array([(e.start, e.end) for e in item.events]) / timelines.seconds[row]
            timelines.events[row, : len(exact)] = _to_cells(exact + rng.random(exact.shape), cells)
            timelines.ids[row] = place
            if self.noise:
                features = timelines.features[row, :cells]
                features += rng.uniform(0, self.noise) * _distraction(features, rng)
        return timelines


def _distraction(
    features: Float[np.ndarray, "cells width"], rng: np.random.Generator
) -> Float[np.ndarray, "cells width"]:
    """Returns noise that is made of other moments of the video, each lasting a few cells."""
    from scipy.ndimage import gaussian_filter1d  # It is slow to import, and few runs need it.

    centred = features - features.mean(axis=0)
    blurred = gaussian_filter1d(rng.permutation(centred), BLUR, axis=0)
    return blurred * (2 * BLUR * math.pi**0.5) ** 0.5  # This undoes the blur's loss of scale.


def _to_cells(boundaries: Float[np.ndarray, "events 2"], cells: int) -> Int[np.ndarray, "events 2"]:
    """Rounds jittered boundaries down to whole cells. An event keeps at least one cell."""
    starts, ends = boundaries.astype(int).T
    starts = starts.clip(0, cells - 1)
    return np.stack([starts, ends.clip(starts + 1, cells)], axis=1)
