"""Averages an event's rows of features into a few steps, in training and captioning alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from capera_jax.models.dnc.model import unit_scale
from capera_jax.nn.array_types import Float

Rows = Float[np.ndarray, "rows width"]
Steps = Float[np.ndarray, "steps width+lengths"]
LENGTH_COLUMNS = 12  # They tell lengths apart up to about 2**11 rows.


def length_code(rows: int) -> Float[np.ndarray, " lengths"]:
    """Returns a soft thermometer code, which compares a length with each power of two.

    A model learns from it much sooner than from one column that holds the length's logarithm.
    """
    return np.tanh(np.log2(rows) - np.arange(LENGTH_COLUMNS)).astype(np.float32)


@dataclass(frozen=True)
class Pooling:
    """Gives every event the same number of steps, so the memory spans events and not rows."""

    steps: int
    normalise: bool = False  # If so, each row is first scaled to a root mean square of 1.

    def __call__(self, pieces: Iterable[Rows], count: int) -> Steps:
        """Returns the mean of each equal part of an event, whose `count` rows come in pieces.

        A mean says nothing of the event's length, so the last columns hold a code for `count`.
        """
        edges = np.arange(self.steps + 1) * count / self.steps
        means: Any = 0
        first = 0
        for piece in pieces:
            rows = np.asarray(piece, np.float32)
            # Row i lasts from i to i + 1, and counts towards a part for as long as it lies in it.
            passed = (edges[:, None] - np.arange(first, first + len(rows))).clip(0, 1)
            weights = np.float32(self.steps / count) * (passed[1:] - passed[:-1]).astype(np.float32)
            means += weights @ (unit_scale(rows) if self.normalise else rows)
            first += len(rows)
        return np.concatenate([means, length_code(count)[None].repeat(self.steps, 0)], axis=1)
