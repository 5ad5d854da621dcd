"""Lays out the small map that the page draws beside a flight or a day's photos."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from capera_jax.media.tracks import Place
from capera_jax.pages.axes import round_step

# These sizes are in the units of the SVG.
MAP_SIDE, MAP_MARGIN = 300, 28
LABEL_HEIGHT, LABEL_PADDING, LETTER_WIDTH, LABEL_GAP = 18, 8, 7, 1
MAX_LETTERS = 7  # A longer list of numbers gives way to their count.
MIN_MAP_METRES = 50.0  # This keeps the jitter of a hovering drone from filling the map.

Point = tuple[float, float]


class Map(NamedTuple):
    """A track, numbered marks and a scale bar, in the coordinates of an SVG with north up."""

    line: list[Point]
    marks: dict[int, Point]  # The keys are the moments' numbers, counted from 1.
    ruler: float
    ruler_label: str

    @property
    def polyline(self) -> str:
        """The track as SVG lists its points. A template would take far longer to write them."""
        return " ".join(f"{x},{y}" for x, y in self.line)


class Label(NamedTuple):
    """The box that stands for one mark, or for several that would hide each other."""

    x: float
    y: float
    numbers: list[int]
    text: str
    width: float
    height: float = LABEL_HEIGHT

    @classmethod
    def at(cls, x: float, y: float, numbers: list[int]) -> "Label":
        """Returns a label that lists the numbers if that is short, and otherwise counts them."""
        text = _ranges(numbers)
        if len(text) > MAX_LETTERS:
            text = f"\N{MULTIPLICATION SIGN}{len(numbers)}"
        return cls(x, y, numbers, text, max(LETTER_WIDTH * len(text) + LABEL_PADDING, LABEL_HEIGHT))

    def touches(self, other: "Label") -> bool:
        """Returns whether the two boxes overlap, or have no gap between them."""
        return (
            abs(self.y - other.y) < LABEL_HEIGHT + LABEL_GAP
            and abs(self.x - other.x) < (self.width + other.width) / 2 + LABEL_GAP
        )


def draw_map(track: Sequence[Place], marks: Sequence[Place | None]) -> Map | None:
    """Draws a track and marks to scale. It returns None if no place is known."""
    placed = {number: place for number, place in enumerate(marks, 1) if place}
    if not (places := [*track, *placed.values()]):
        return None
    metres = np.array([place.offset(places[0]) for place in places]) * (1, -1)  # South is down.
    low, high = metres.min(axis=0), metres.max(axis=0)
    extent = max(*(high - low), MIN_MAP_METRES)
    scale = (MAP_SIDE - 2 * MAP_MARGIN) / extent
    drawn = ((metres - (low + high) / 2) * scale + MAP_SIDE / 2).round(1)
    points = [(x, y) for x, y in drawn.tolist()]
    ruler = round_step(extent / 6)
    label = f"{ruler / 1000:,g} km" if ruler >= 1000 else f"{ruler:g} m"
    numbered = dict(zip(placed, points[len(track) :], strict=True))
    return Map(points[: len(track)], numbered, round(ruler * scale, 1), label)


def label_marks(marks: Mapping[int, Point]) -> list[Label]:
    """Returns labels that do not touch. Each lies on the first of the marks that it stands for."""
    labels: list[Label] = []
    for number, point in marks.items():
        label = Label.at(*point, [number])
        # A label grows when it takes in another, and so it may reach a third.
        while other := next(filter(label.touches, reversed(labels)), None):
            labels.remove(other)
            first = min(label, other, key=lambda label: label.numbers[0])
            label = Label.at(first.x, first.y, sorted(other.numbers + label.numbers))
        labels.append(label)
    return labels


def _ranges(numbers: Sequence[int]) -> str:
    """Writes ascending numbers with a dash for each run, as page numbers are written."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        runs.append(f"{first}\N{EN DASH}{rest[-1]}" if rest else str(first))
    return ",".join(runs)
