"""How well two lists of events agree in time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)


def iou(found: Sequence[Event], true: Sequence[Event]) -> Float[np.ndarray, "found true"]:
    """Intersection over union, rounded as the official scorers do, which decides ties."""
    start, end = np.reshape([(e.start, e.end) for e in found], (-1, 2)).T[..., None].astype(float)
    true_start, true_end = np.reshape([(e.start, e.end) for e in true], (-1, 2)).T
    intersection = np.minimum(end, true_end) - np.maximum(start, true_start)
    hull = np.maximum(end, true_end) - np.minimum(start, true_start)
    union = np.minimum(hull, end - start + true_end - true_start)
    return np.divide(intersection, union + 1e-8, np.zeros(union.shape), where=intersection > 0)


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
