"""Batches for training and evaluation. A training batch follows from the seed and the step."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from capera_jax.data.layouts import WHOLE, Item, Layout
from capera_jax.data.packing import (
    Batch,
    Shapes,
    Tokens,
    count_targets,
    deal_captions,
    pack_captions,
    power_of_two,
    round_up,
)
from capera_jax.models.decoder import Captions
from capera_jax.sharding import Share
from capera_jax.threads import read_ahead

SAMPLED_ITEMS = 8192  # About as many items' batches are planned to choose the shapes.
AT_ONCE = 4  # So many batches are read at a time.


class Tokenized(Protocol):
    def __getitem__(self, caption: str, /) -> Tokens: ...


@dataclass(frozen=True)
class Batching:
    seed: int
    size: int
    row_length: int  # About how many caption tokens the decoder likes in a row.
    captions: int = 5  # The most captions of one event in a step.
    parts: int = 1
    share: Share = WHOLE
    shapes: int = 4


@dataclass(frozen=True)
class Part:
    """The items whose gradients are taken together, and the captions drawn for their events."""

    items: Sequence[Item]
    captions: list[list[Tokens]]


@functools.lru_cache(maxsize=4)
def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    """Grain's own shuffle takes milliseconds for each index of a small data set."""
    return np.random.default_rng([seed, epoch, 2]).permutation(count)


class TrainingBatches:
    def __init__(self, layout: Layout, tokens: Tokenized, batching: Batching) -> None:
        self.layout, self.tokens, self.batching = layout, tokens, batching
        steps = min(max(SAMPLED_ITEMS // batching.size, 32), 1024)
        sample = [self._draw(step) for step in range(steps)]

        lengths = [[count_targets(event) for event in parts[0].captions] for parts in sample]
        # Rows shorter than a batch's longest event would all be padded to it.
        row_length = max(batching.row_length, np.quantile([*map(max, lengths)], 0.75))
        rows = np.mean([min(len(batch), sum(batch) / row_length) for batch in lengths])
        self.text_rows = round_up(max(round(rows), 1), batching.share.shards)
        self.input_rows = layout.rows(len(sample[0][0].items), batching.share.shards)
        self.shapes = Shapes(np.array([self._need(parts) for parts in sample]), batching.shapes)

    def items(self, step: int) -> list[Item]:
        """Epochs follow one another without a gap, so a batch may span two."""
        items, seed, size = self.layout.items, self.batching.seed, self.batching.size
        places = (divmod(place, len(items)) for place in range(step * size, (step + 1) * size))
        return [items[shuffled(len(items), seed, epoch)[at]] for epoch, at in places]

    def _draw(self, step: int) -> list[Part]:
        size, most = self.batching.size, self.batching.captions
        rng = np.random.default_rng([self.batching.seed, step, 0])

        def choose(captions: Sequence[str]) -> list[Tokens]:
            count = len(captions)
            chosen = range(count) if count <= most else rng.choice(count, most, replace=False)
            return [self.tokens[captions[i]] for i in chosen]

        parts, batch = [], self.items(step)
        for places in np.array_split(np.arange(size), self.batching.parts):
            items = [batch[place] for place in places]
            parts.append(Part(items, [choose(e.captions) for item in items for e in item.events]))
        return parts

    def _need(self, parts: Sequence[Part]) -> list[int]:
        """The slots and length of the caption rows, then the layout's sizes."""
        needs = []
        for part in parts:
            _, (slots, length) = deal_captions(part.captions, self.text_rows)
            needs.append(
                (slots, round_up(length, 8), *self.layout.need(part.items, self.input_rows))
            )
        return np.max(needs, axis=0).tolist()

    def __call__(self, step: int) -> Batch:
        """This host's share of the step's batch, which it plans whole."""
        parts, share = self._draw(step), self.batching.share
        slots, length, *sizes = self.shapes.fit(self._need(parts))
        rng = np.random.default_rng([self.batching.seed, step, 1])
        packed, steps, events, tokens = [], 0, 0, 0
        for part in parts:
            inputs, contexts = self.layout.fill(
                part.items, (self.input_rows, *sizes), steps, rng, share
            )
            shape = (self.text_rows, slots, length)
            captions = pack_captions(part.captions, contexts, shape, events, tokens)
            own = share.rows(self.text_rows)
            packed.append(Batch(inputs, Captions(*(array[own] for array in captions))))
            steps += sum(item.steps for item in part.items)
            events += len(part.captions)
            tokens += sum(map(count_targets, part.captions))
        # A lone part's frames are not copied again.
        return jax.tree.map(lambda *x: np.stack(x) if x[1:] else x[0][None], *packed)


def evaluation_batches(layout: Layout, size: int, share: Share) -> Iterator[tuple[Any, list[int]]]:
    """Every item once and in order: the encoder's inputs, and each event's context in them."""
    rows = layout.rows(min(size, len(layout.items)), share.shards)

    def fill(start: int) -> tuple[Any, list[int]]:
        items = list(layout.items[start : start + size])
        shape = (rows, *map(power_of_two, layout.need(items, rows)))
        return layout.fill(items, shape, share=share)

    return read_ahead(fill, range(0, len(layout.items), size), AT_ONCE)
