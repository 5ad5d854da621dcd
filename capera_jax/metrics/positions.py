"""Breaks CIDEr-D down by the position of each event in its video."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

SINGLE = 5  # So many positions stand alone. Later ones are rarer, so their groups double in size.


def by_position(
    videos: Sequence[str], ciders: Mapping[str, Float[np.ndarray, " captions"]]
) -> list[dict[str, Any]]:
    """Returns each group's `first` and `last` position, its `count`, and each of its mean scores.

    `videos` gives the video of each caption, and a video's captions are in order of time.
    """
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    positions = np.array([next(counters[video]) for video in videos])
    groups, first = [], 1
    while first <= positions.max():
        last = min(first if first <= SINGLE else 2 * (first - 1), int(positions.max()))
        members = (first <= positions) & (positions <= last)
        means = {name: float(scores[members].mean()) for name, scores in ciders.items()}
        groups.append({"first": first, "last": last, "count": int(members.sum())} | means)
        first = last + 1
    return groups
