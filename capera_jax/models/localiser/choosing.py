"""Chooses a video's events from the rates that a localiser gives its spans."""

import numpy as np
from jaxtyping import Float

from capera_jax.media.spans import THRESHOLDS, temporal_iou

SAMPLES = 512
MOST_OVERLAP = 0.6  # A span with a higher IoU with a chosen one is the same event again.
PRECISION_WEIGHT = 0.5


def choose(rates: Float[np.ndarray, "starts ends"], density: float) -> list[tuple[int, int]]:
    """Returns `density` times as many spans as the rates expect, in order of time.

    Spans sampled by their rates stand for the true events. Each choice is the span that adds most
    to the recall of those, and is likely to match one itself.
    """
    cumulative = np.cumsum(rates, dtype=float)
    expected = cumulative[-1]
    drawn = cumulative.searchsorted((np.arange(SAMPLES) + 0.5) / SAMPLES * expected)
    places, weights = np.unique(drawn, return_counts=True)
    spans = [divmod(place, len(rates)) for place in places.tolist()]
    overlaps = temporal_iou(spans, spans)
    matches = np.searchsorted(THRESHOLDS, overlaps) / len(THRESHOLDS)
    precision = matches @ weights

    chosen: list[tuple[int, int]] = []
    recalled, free = np.zeros(len(spans)), np.ones(len(spans), bool)
    while free.any() and len(chosen) < max(round(density * expected), 1):
        gains = np.maximum(matches - recalled, 0) @ weights + PRECISION_WEIGHT * precision
        best = np.argmax(np.where(free, gains, -1))
        chosen.append(spans[best])
        recalled = np.maximum(recalled, matches[best])
        free &= overlaps[best] <= MOST_OVERLAP
    return sorted(chosen)
