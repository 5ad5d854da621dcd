"""Batches for training and evaluation. A training batch follows from the seed and the step."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import grain
import jax
import numpy as np

from capera_jax.data.layouts import WHOLE, Item, Layout
from capera_jax.data.packing import Shapes, Tokens, count_targets, deal_captions, pack_captions
from capera_jax.data.timelines import WholeVideos
from capera_jax.models.caption_model import Batch
from capera_jax.models.decoder import Captions
from capera_jax.parallel.sharding import HostShard, power_of_two, round_up
from capera_jax.parallel.threads import read_ahead

SAMPLED_ITEMS = 8192  # The shapes are fitted to the first batches, with about this many items.
POSITIONS = 2**48  # No run takes this many items. Grain cannot slice an endless data set.
AT_ONCE = 4  # This many batches are read at a time.


class Tokenized(Protocol):
    """Gives the tokens of each training caption."""

    def __getitem__(self, caption: str, /) -> Tokens: ...


@dataclass(frozen=True)
class Batching:
    """The settings that decide a training batch."""

    seed: int
    size: int
    row_length: int  # A row holds about this many caption tokens, or with 0 one event.
    captions: int = 5  # The most captions of one event in a step.
    microbatches: int = 1
    share: HostShard = WHOLE
    shapes: int = 4


@dataclass(frozen=True)
class Microbatch:
    """The items whose gradients are taken together, and the captions drawn for their events."""

    items: Sequence[Item]
    captions: list[list[Tokens]]


@functools.lru_cache(maxsize=4)
def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    """Returns the order of the items in an epoch.

    Grain's `shuffle` walks through at least 2**16 places in an epoch, which makes a small set very
    slow, and for some counts, such as 65,537, it repeats one item and leaves out another.
    """
    return np.random.default_rng([seed, epoch, 2]).permutation(count)


def item_batches(items: Sequence[Item], batching: Batching) -> grain.MapDataset[list[Item]]:
    """Returns each step's items. Epochs follow without a gap, so a batch may span two."""

    def pick(position: int) -> Item:
        epoch, place = divmod(position, len(items))
        return items[shuffled(len(items), batching.seed, epoch)[place]]

    return grain.MapDataset.range(POSITIONS).map(pick).batch(batching.size, batch_fn=list)


def training_batches(
    layout: Layout, tokens: Tokenized, batching: Batching, videos: WholeVideos | None = None
) -> grain.MapDataset[Batch]:
    """Returns this host's share of each step's batch, indexed by the step."""
    steps = item_batches(layout.items, batching)
    sampled = min(max(SAMPLED_ITEMS // batching.size, 32), 1024)
    batches = steps.map_with_index(Packer(layout, tokens, batching, steps[:sampled]))
    if not videos:
        return batches
    steps = item_batches(videos.items, replace(batching, size=videos.batch_size or batching.size))
    timelines = videos.batches(steps, batching.seed, batching.microbatches, batching.share)
    return batches.map_with_index(lambda step, batch: batch._replace(timelines=timelines[step]))


def text_rows(lengths: Sequence[Sequence[int]], row_length: int) -> int:
    """Returns the number of caption rows for batches whose events have so many target tokens."""
    if not row_length:
        return max(map(len, lengths))
    # Rows shorter than a batch's longest event would all be padded to it.
    length = max(row_length, np.quantile([*map(max, lengths)], 0.75))
    return max(round(np.mean([min(len(batch), sum(batch) / length) for batch in lengths])), 1)


class Packer:
    """Packs one step's items into arrays, whose shapes it fits to the batches of `first_steps`.

    Grain's packers fill rows from a stream, so with them a batch would depend on the steps before
    it and on the number of hosts.
    """

    def __init__(
        self,
        layout: Layout,
        tokens: Tokenized,
        batching: Batching,
        first_steps: grain.MapDataset[list[Item]],
    ) -> None:
        self.layout, self.tokens, self.batching = layout, tokens, batching
        sample = [self._draw(step, first_steps[step]) for step in range(len(first_steps))]

        lengths = [[count_targets(event) for event in first.captions] for first, *_ in sample]
        self.text_rows = round_up(text_rows(lengths, batching.row_length), batching.share.shards)
        self.input_rows = layout.rows(len(sample[0][0].items), batching.share.shards)
        needs = np.array([self._need(microbatches) for microbatches in sample])
        self.shapes = Shapes(needs, batching.shapes)

    def _draw(self, step: int, batch: Sequence[Item]) -> list[Microbatch]:
        size, most = self.batching.size, self.batching.captions
        rng = np.random.default_rng([self.batching.seed, step, 0])

        def choose(captions: Sequence[str]) -> list[Tokens]:
            count = len(captions)
            chosen = range(count) if count <= most else rng.choice(count, most, replace=False)
            return [self.tokens[captions[i]] for i in chosen]

        microbatches = []
        for places in np.array_split(np.arange(size), self.batching.microbatches):
            items = [batch[place] for place in places]
            captions = [choose(event.captions) for item in items for event in item.events]
            microbatches.append(Microbatch(items, captions))
        return microbatches

    def _need(self, microbatches: Sequence[Microbatch]) -> list[int]:
        """Returns the slots and the length that caption rows need, then the layout's sizes."""
        needs = []
        for microbatch in microbatches:
            _, (slots, length) = deal_captions(microbatch.captions, self.text_rows)
            sizes = self.layout.need(microbatch.items, self.input_rows)
            needs.append((slots, round_up(length, 8), *sizes))
        return np.max(needs, axis=0).tolist()

    def __call__(self, step: int, items: Sequence[Item]) -> Batch:
        """Plans the whole of a step's batch, and returns this host's share of it."""
        microbatches, share = self._draw(step, items), self.batching.share
        slots, length, *sizes = self.shapes.fit(self._need(microbatches))
        rng = np.random.default_rng([self.batching.seed, step, 1])
        packed, steps, events, tokens = [], 0, 0, 0
        for microbatch in microbatches:
            inputs, contexts = self.layout.fill(
                microbatch.items, (self.input_rows, *sizes), steps, rng, share
            )
            shape = (self.text_rows, slots, length)
            captions = pack_captions(microbatch.captions, contexts, shape, events, tokens)
            own = share.rows(self.text_rows)
            packed.append(Batch(inputs, Captions(*(array[own] for array in captions))))
            steps += sum(item.steps for item in microbatch.items)
            events += len(microbatch.captions)
            tokens += sum(map(count_targets, microbatch.captions))
        if len(packed) == 1:  # Stacking would copy the frames again.
            return jax.tree.map(lambda array: array[None], packed[0])
        return jax.tree.map(lambda *arrays: np.stack(arrays), *packed)


def evaluation_batches(
    layout: Layout, size: int, share: HostShard
) -> Iterator[tuple[Any, list[int]]]:
    """Yields all items in order, as the encoder's inputs and each event's index in its output."""
    rows = layout.rows(min(size, len(layout.items)), share.shards)

    def fill(start: int) -> tuple[Any, list[int]]:
        items = list(layout.items[start : start + size])
        shape = (rows, *map(power_of_two, layout.need(items, rows)))
        return layout.fill(items, shape, share=share)

    return read_ahead(fill, range(0, len(layout.items), size), AT_ONCE)
