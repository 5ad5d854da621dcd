"""Lays captions and videos end to end in rows, so that little work is spent on padding."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from capera_jax.models.decoder import Captions
from capera_jax.nn.array_types import Int

Tokens = Sequence[int]  # A caption, from its start token to its end token.
Rows = list[list[int]]  # The items in each row.


def balance(lengths: Sequence[int], rows: int, most: int | None = None) -> Rows:
    """Gives each item, longest first, to the shortest row that has fewer than `most` items."""
    assigned: Rows = [[] for _ in range(rows)]
    open_rows = [(0, row) for row in range(rows)]
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        length, row = heapq.heappop(open_rows)
        assigned[row].append(item)
        if len(assigned[row]) != most:
            heapq.heappush(open_rows, (length + lengths[item], row))
    return assigned


def extent(rows: Rows, sizes: Sequence[int]) -> int:
    """Returns the size of the fullest row."""
    return max(sum(sizes[item] for item in row) for row in rows)


def count_targets(captions: Sequence[Tokens]) -> int:
    """Returns the number of tokens to predict, which is all but the start tokens."""
    return sum(len(caption) - 1 for caption in captions)


def deal_captions(events: Sequence[Sequence[Tokens]], rows: int) -> tuple[Rows, tuple[int, int]]:
    """Returns the events of each row, and the slots and the length that the rows then need."""
    lengths = [count_targets(captions) for captions in events]
    slots = math.ceil(len(events) / rows)
    assigned = balance(lengths, rows, slots)
    return assigned, (slots, extent(assigned, lengths))


def pack_captions(
    events: Sequence[Sequence[Tokens]],
    contexts: Sequence[int],
    shape: tuple[int, int, int],
    first_event: int = 0,
    first_token: int = 0,
) -> Captions:
    """Packs each event's captions into [rows, slots, length].

    `contexts` says where the encoder puts each event. Ids count on from `first_event` and
    `first_token` in the events' own order, whatever the shape.
    """
    rows, slots, length = shape
    arrays: dict[str, Any] = {
        name: np.zeros((rows, slots if name.startswith("context") else length), np.int32)
        for name in Captions._fields
    }
    arrays["slots"] -= 1
    first_ids = first_token + np.cumsum([0, *map(count_targets, events)])
    for row, members in enumerate(deal_captions(events, rows)[0]):
        end = 0
        for slot, event in enumerate(members):
            arrays["contexts"][row, slot] = contexts[event]
            arrays["context_ids"][row, slot] = first_event + event
            ids = np.arange(first_ids[event], first_ids[event + 1])
            arrays["ids"][row, end : end + len(ids)] = ids
            arrays["slots"][row, end : end + len(ids)] = slot
            for caption in events[event]:
                start, end = end, end + len(caption) - 1
                arrays["tokens"][row, start:end] = caption[:-1]
                arrays["targets"][row, start:end] = caption[1:]
                arrays["positions"][row, start:end] = np.arange(end - start)
    return Captions(**arrays)


class Shapes:
    """A few static shapes, since each one costs a compilation, fitted to a sample of batches."""

    def __init__(self, sample: Int[np.ndarray, "batches sizes"], count: int) -> None:
        relative = (sample / np.maximum(np.median(sample, axis=0), 1)).sum(axis=1)
        smallest_first = sample[np.argsort(relative, kind="stable")]
        # The shapes crowd towards the large batches, whose sizes spread the most.
        shares = 1 - (1 - np.arange(1, count + 1) / count) ** 1.5
        ends = np.minimum(np.ceil(shares * len(sample)).astype(int), len(sample)) - 1
        self.shapes = np.maximum.accumulate(smallest_first)[ends]

    def fit(self, need: Sequence[int]) -> list[int]:
        """Returns the smallest shape that holds `need`. Past the largest, sizes grow by half."""
        shape = next((shape for shape in self.shapes if (shape >= need).all()), self.shapes[-1])
        while (shape < need).any():
            shape = np.where(shape < need, shape + shape // 2 + 1, shape)
        return shape.tolist()
