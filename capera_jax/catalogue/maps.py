"""A track and its marks, drawn to scale with north up. It needs no map tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capera_jax.media.tracks import Place
from capera_jax.pages.axes import round_step

SIDE, MARGIN = 300, 28  # In the units of the drawing.
LEAST_METRES = 50.0  # Across. A hovering drone's jitter is not to fill the map.


class Map(NamedTuple):
    line: list[tuple[float, float]]
    marks: dict[int, tuple[float, float]]  # By their numbers, counted from 1.
    ruler: float  # Its length in the drawing,
    ruler_label: str  # and on the ground.


def draw(track: Sequence[Place], marks: Sequence[Place | None]) -> Map | None:
    """None if no place is known."""
    placed = {number: place for number, place in enumerate(marks, 1) if place}
    if not (places := [*track, *placed.values()]):
        return None
    metres = np.array([place.offset(places[0]) for place in places]) * (1, -1)  # Down is south.
    low, high = metres.min(axis=0), metres.max(axis=0)
    across = max(*(high - low), LEAST_METRES)
    scale = (SIDE - 2 * MARGIN) / across
    drawn = ((metres - (low + high) / 2) * scale + SIDE / 2).round(1)
    points = [(x, y) for x, y in drawn.tolist()]
    ruler = round_step(across / 6)
    label = f"{ruler / 1000:,g} km" if ruler >= 1000 else f"{ruler:g} m"
    numbered = dict(zip(placed, points[len(track) :], strict=True))
    return Map(points[: len(track)], numbered, round(ruler * scale, 1), label)
