"""Averages the features of whole videos into the cells of time that the localiser reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.models.localiser.model import Timelines

LEAST_SECONDS = 0.01  # A photo's cell would last no time, and the model takes a logarithm.


class VideoSection(NamedTuple):
    """Holds a video's features from one time to another. Each row is an equal slice of it."""

    rows: Float[np.ndarray, "rows width"]
    start: float
    end: float


def make_timelines(
    sections: Sequence[VideoSection], shape: tuple[int, int, int], events: int = 0
) -> Any:
    """Returns `Timelines` of NumPy arrays, with features of `shape` and room for `events`."""
    videos, most, _ = shape
    arrays: dict[str, Any] = {
        "features": np.zeros(shape, np.float32),
        "cells": np.zeros(videos, np.int32),
        "seconds": np.ones(videos, np.float32),
        "events": np.zeros((videos, events, 2), np.int32),
        "ids": np.zeros(videos, np.int32),
    }
    for place, (rows, start, end) in enumerate(sections):
        cells = min(len(rows), most)
        edges = np.linspace(0, len(rows), cells + 1).round().astype(int)
        means = np.add.reduceat(rows, edges[:-1], dtype=np.float32) / np.diff(edges)[:, None]
        arrays["features"][place, :cells], arrays["cells"][place] = means, cells
        arrays["seconds"][place] = max((end - start) / cells, LEAST_SECONDS)
    return Timelines(**arrays)
