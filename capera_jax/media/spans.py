"""Spans of time in a video, as pairs of seconds."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Span = tuple[float, float]
THRESHOLDS = (0.3, 0.5, 0.7, 0.9)  # ActivityNet counts a match at each of these overlaps.


def windows(duration: float, seconds: float) -> list[Span]:
    """Returns equal parts of about `seconds` each. With 0, the whole duration is one part."""
    return equal_parts(duration, max(round(duration / seconds), 1) if seconds else 1)


def equal_parts(duration: float, count: int) -> list[Span]:
    """Returns `count` spans of one length that cover the duration."""
    return list(itertools.pairwise(duration * i / count for i in range(count + 1)))


def rounded(span: Span) -> Span:
    """Returns a span to the millisecond, as it is written out and stored."""
    return round(span[0], 3), round(span[1], 3)


def temporal_iou(found: Sequence[Span], true: Sequence[Span]) -> Float[np.ndarray, "found true"]:
    """Returns each pair's intersection over union, rounded as the official scorers round it."""
    start, end = np.reshape(found, (-1, 2)).T[..., None].astype(float)
    true_start, true_end = np.reshape(true, (-1, 2)).T
    intersection = np.minimum(end, true_end) - np.maximum(start, true_start)
    hull = np.maximum(end, true_end) - np.minimum(start, true_start)
    union = np.minimum(hull, end - start + true_end - true_start)
    return np.divide(intersection, union + 1e-8, np.zeros(union.shape), where=intersection > 0)
