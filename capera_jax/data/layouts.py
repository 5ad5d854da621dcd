"""Lays out a batch's inputs for an encoder, as clips side by side or as videos end to end."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from capera_jax.annotations.records import Event, Example
from capera_jax.data.event_noise import EventNoise
from capera_jax.data.lazy import LazySequence
from capera_jax.data.packing import balance, extent
from capera_jax.media.sampling import event_rows
from capera_jax.models.dnc.pooling import Pooling
from capera_jax.models.lanes import Lanes, empty_lanes
from capera_jax.parallel.sharding import HostShard, round_up
from capera_jax.parallel.threads import decoders


@dataclass(frozen=True)
class Item:
    """One member of a batch: an event as a clip, or for the DNC a video with all its events."""

    index: int  # The example's index in its split.
    events: tuple[Event, ...]
    spans: tuple[range, ...] = ()  # For the DNC, each event's feature rows.
    event_steps: int = 0  # If events are pooled, each takes this many steps.

    @property
    def lengths(self) -> list[int]:
        """The number of steps that each of its events takes in a lane."""
        return [self.event_steps or len(span) for span in self.spans]

    @property
    def steps(self) -> int:
        """The number of steps that all of its events take."""
        return sum(self.lengths)


ItemReader = Callable[[Item], np.ndarray]
# It returns the order in which an event's rows are read, given its item and its number there.
RowOrder = Callable[[Item, int], np.ndarray]
WHOLE = HostShard()
KEPT_VIDEOS = 2048  # A video with many events is slow to parse, and a small set repeats it often.


def clip_items(
    examples: Sequence[Example], event_counts: Sequence[int] | np.ndarray
) -> LazySequence[Item]:
    """Returns an item for each event of these examples."""
    starts = np.concatenate([[0], np.cumsum(event_counts, dtype=int)])

    def item(number: int) -> Item:
        index = int(starts.searchsorted(number, "right")) - 1
        return Item(index, (examples[index].events[number - starts[index]],))

    return LazySequence(item, range(starts[-1]))


def video_items(examples: Sequence[Example], rows: Sequence[int]) -> LazySequence[Item]:
    """Returns an item for each example, given the number of feature rows in each."""

    @functools.lru_cache(KEPT_VIDEOS)
    def item(index: int) -> Item:
        video, count = examples[index], rows[index]
        spans = (event_rows(e.start, e.end, video.duration, count) for e in video.events)
        return Item(index, video.events, tuple(spans))

    return LazySequence(item, range(len(examples)))


class Layout(Protocol):
    """A split's items, and the way in which they fill the arrays of a batch."""

    @property
    def items(self) -> Sequence[Item]:
        """The items, in the split's order."""

    @property
    def decodes(self) -> bool:
        """Whether `fill` decodes video, in which case it uses every core."""

    def rows(self, items: int, shards: int) -> int:
        """Returns the size of the inputs' first axis, for batches of so many items."""

    def need(self, items: Sequence[Item], rows: int) -> tuple[int, ...]:
        """Returns the smallest sizes of the other axes that hold these items."""

    def fill(
        self,
        items: Sequence[Item],
        shape: Sequence[int],
        first_id: int = 0,
        rng: np.random.Generator | None = None,
        share: HostShard = WHOLE,
    ) -> tuple[Any, list[int]]:
        """Returns a host's share of the inputs, and each event's index in the encoder's output.

        `rng` is given only in training.
        """


@dataclass(frozen=True)
class Clips:
    """A layout with one row for each clip, which holds its frames or its features."""

    items: Sequence[Item]
    read: ItemReader
    noise: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
    decodes: bool = False

    def rows(self, items: int, shards: int) -> int:
        """Returns a row for each clip, and as many more as the shards need to be equal."""
        return round_up(items, shards)

    def need(self, items: Sequence[Item], rows: int) -> tuple[int, ...]:
        """Returns no sizes, since all clips have one shape."""
        return ()

    def fill(
        self,
        items: Sequence[Item],
        shape: Sequence[int],
        first_id: int = 0,
        rng: np.random.Generator | None = None,
        share: HostShard = WHOLE,
    ) -> tuple[np.ndarray, list[int]]:
        """Stacks this host's clips, and pads them with zeros."""
        rows = share.rows(shape[0])
        real = [row for row in rows if row < len(items)]
        wanted = [items[row] for row in real]
        clips = list(decoders().map(self.read, wanted) if self.decodes else map(self.read, wanted))
        if self.noise and rng is not None:
            rngs = rng.spawn(len(items))  # A clip then gets the same noise on any host.
            clips = [self.noise(clip, rngs[row]) for row, clip in zip(real, clips, strict=True)]
        padding = np.zeros_like(clips[0] if clips else self.read(self.items[0]))
        return np.stack(clips + [padding] * (len(rows) - len(real))), list(range(len(items)))


@dataclass(frozen=True)
class Videos:
    """A layout whose rows are lanes of time, in which videos and their events lie end to end."""

    items: Sequence[Item]
    read: ItemReader
    width: int
    per_lane: int
    pooling: Pooling | None = None
    noise: EventNoise | None = None
    row_order: RowOrder | None = None  # An ablation freezes or shuffles the rows with it.
    wipe: bool = False  # If so, every event begins as a video does, with an empty memory.
    keep: bool = False  # If so, each video's pooled events are kept in memory once they are made.
    _kept: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    decodes = False

    def rows(self, items: int, shards: int) -> int:
        """Returns the number of lanes, which the shards divide equally."""
        return round_up(math.ceil(items / self.per_lane), shards)

    def need(self, items: Sequence[Item], rows: int) -> tuple[int, ...]:
        """Returns the most time steps, and the most events, that any lane gets."""
        steps = [item.steps for item in items]
        assigned = balance(steps, rows)
        return extent(assigned, steps), extent(assigned, [len(item.events) for item in items])

    def fill(
        self,
        items: Sequence[Item],
        shape: Sequence[int],
        first_id: int = 0,
        rng: np.random.Generator | None = None,
        share: HostShard = WHOLE,
    ) -> tuple[Lanes, list[int]]:
        """Spreads the videos over the lanes, and fills those of this host."""
        rows, time, events = shape
        steps, own = [item.steps for item in items], share.rows(rows)
        assigned, first_ids = balance(steps, rows), first_id + np.cumsum([0, *steps])
        lanes = empty_lanes(len(own), time, events, self.width)
        # A video gets the same noise on any host, and in any lane.
        rngs = rng.spawn(len(items)) if self.noise and rng is not None else [None] * len(items)
        for lane, row in enumerate(own):
            end = slot = 0
            for member in assigned[row]:
                item, whole = items[member], slice(end, end + steps[member])
                lanes.valid[lane, whole] = True
                lanes.ids[lane, whole] = np.arange(first_ids[member], first_ids[member + 1])
                features = self.event_features(item, rngs[member])
                for event, forgets in zip(features, self._forgets(item, rngs[member]), strict=True):
                    start, end = end, end + len(event)
                    lanes.features[lane, start:end] = event
                    lanes.video_start[lane, start] = forgets
                    lanes.event_start[lane, start] = True
                    lanes.ends[lane, slot] = end - 1
                    slot += 1
        contexts: list[list[int]] = [[] for _ in items]  # These cover the rows of all hosts.
        for row, members in enumerate(assigned):
            places = itertools.count(row * events)
            for member in members:
                contexts[member] = [next(places) for _ in items[member].spans]
        return lanes, list(itertools.chain(*contexts))

    def event_features(
        self, item: Item, rng: np.random.Generator | None = None
    ) -> Sequence[np.ndarray] | np.ndarray:
        """Returns the features of each of a video's events, with a row for each step."""
        if not self.pooling:
            return self._event_rows(item)
        if (pooled := self._kept.get(item.index)) is None:
            pooled = np.stack([self.pooling([rows], len(rows)) for rows in self._event_rows(item)])
            if self.keep:
                self._kept[item.index] = pooled
        return self.noise.disturbed(pooled, rng) if self.noise and rng else pooled

    def _event_rows(self, item: Item) -> list[np.ndarray]:
        video = self.read(item)
        events = [video[span.start : span.stop] for span in item.spans]
        if not self.row_order:
            return events
        return [rows[self.row_order(item, number)] for number, rows in enumerate(events)]

    def _forgets(self, item: Item, rng: np.random.Generator | None) -> np.ndarray:
        """Returns whether each of a video's events begins with an empty memory."""
        count = len(item.spans)
        forgets = self.noise.wiped(count, rng) if self.noise and rng else np.full(count, self.wipe)
        forgets[0] = True
        return forgets
