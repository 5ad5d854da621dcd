"""Whole videos with the times of their events: what a localiser is trained and scored on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import grain
import jax
import numpy as np
from jaxtyping import Float, Int

from capera_jax.annotations.records import Example
from capera_jax.data.layouts import Item, Reader
from capera_jax.events.learned import Stretch, lay_out
from capera_jax.models.localiser import Timelines
from capera_jax.sharding import Share, round_up

SAMPLED_VIDEOS, SAMPLED_ROWS = 256, 32


@dataclass(frozen=True)
class WholeVideos:
    examples: Sequence[Example]  # Of the whole split.
    items: Sequence[Item]  # One for each video that can be read.
    read: Reader
    cells: int
    width: int
    most_events: int

    def sample(self) -> Float[np.ndarray, "rows width"]:
        """Rows from all over the split."""
        videos = map(self.read, self.items[:: math.ceil(len(self.items) / SAMPLED_VIDEOS)])
        return np.concatenate(
            [rows[:: math.ceil(len(rows) / SAMPLED_ROWS)].copy() for rows in videos]
        )

    def batches(
        self, steps: grain.MapDataset[list[Item]], seed: int, parts: int, share: Share
    ) -> grain.MapDataset[Timelines]:
        """This host's share of each step's videos, in parts whose gradients are accumulated."""

        def batch(step: int, items: Sequence[Item]) -> Timelines:
            jitter = np.random.default_rng([seed, step, 3]).random(
                (len(items), self.most_events, 2)
            )
            groups = np.array_split(np.arange(len(items)), parts)
            own = share.rows(round_up(len(groups[0]), share.shards))
            places = [[group[row] for row in own if row < len(group)] for group in groups]
            filled = [self._fill(items, chosen, len(own), jitter) for chosen in places]
            return jax.tree.map(lambda *arrays: np.stack(arrays), *filled)

        return steps.map_with_index(batch)

    def _fill(
        self, items: Sequence[Item], places: Sequence[int], rows: int, jitter: np.ndarray
    ) -> Timelines:
        chosen = [items[place] for place in places]
        videos = [Stretch(self.read(i), 0, self.examples[i.index].duration) for i in chosen]
        timelines = lay_out(videos, (rows, self.cells, self.width), self.most_events)
        for row, (place, item) in enumerate(zip(places, chosen, strict=True)):
            times = np.array([(event.start, event.end) for event in item.events])
            exact, count = times / timelines.seconds[row], len(times)
            timelines.events[row, :count] = _whole(
                exact + jitter[place, :count], timelines.cells[row]
            )
            timelines.ids[row] = place
        return timelines


def _whole(boundaries: Float[np.ndarray, "events 2"], cells: int) -> Int[np.ndarray, "events 2"]:
    """Rounds down, which after the jitter is right on average. An event keeps at least a cell."""
    starts, ends = boundaries.astype(int).T
    starts = starts.clip(0, cells - 1)
    return np.stack([starts, ends.clip(starts + 1, cells)], axis=1)
