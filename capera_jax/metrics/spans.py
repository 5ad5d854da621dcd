"""How well two lists of events agree in time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event
from capera_jax.media.spans import THRESHOLDS, temporal_iou


def iou(found: Sequence[Event], true: Sequence[Event]) -> Float[np.ndarray, "found true"]:
    """Returns the intersection over union of each found event with each true one."""
    return temporal_iou([(e.start, e.end) for e in found], [(e.start, e.end) for e in true])


def covered(found: Sequence[Event], true: Sequence[Event]) -> Float[np.ndarray, "2 thresholds"]:
    """The share of the found events, then of the true ones, whose best IoU is above a threshold."""
    hits = iou(found, true)[..., None] > THRESHOLDS
    precision = hits.any(axis=1).sum(axis=0) / max(len(found), 1)
    recall = hits.any(axis=0).sum(axis=0) / max(len(true), 1)
    return np.stack([precision, recall])


def best_in_order(gains: Float[np.ndarray, "found true"]) -> float:
    """The greatest sum of a one-to-one matching that keeps the order of both sides."""
    best = np.zeros(gains.shape[1] + 1)  # For the rows so far, and each number of columns.
    for row in gains:
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + row))
    return float(best[-1])
