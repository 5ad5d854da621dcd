"""Lays out axes and timelines. Positions are percentages, so that a figure fits any screen."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capera_jax.pages.rendering import clock

CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)  # They are in seconds.
MAX_INTERVALS = 5
TOLERANCE = 1e-9  # It keeps rounding from losing the tick at an end, or widening the step.


class Tick(NamedTuple):
    """A labelled mark on an axis."""

    position: float
    label: str


def number(value: float) -> str:
    """Formats the label of a tick, such as "2,500" or "20k"."""
    return f"{value / 1000:g}k" if abs(value) >= 10_000 else f"{value:,g}"


def round_step(minimum: float) -> float:
    """Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `minimum`."""
    unit = 10.0 ** math.floor(math.log10(minimum))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= minimum)


def whole_step(minimum: float) -> float:
    """Returns a round step that is a whole number, for an axis that counts."""
    return round_step(max(minimum, 1))


def _clock_step(minimum: float) -> float:
    return next((step for step in CLOCK_STEPS if step >= minimum), 3600 * math.ceil(minimum / 3600))


class Axis(NamedTuple):
    """A linear axis from `low` to `high`."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float] | np.ndarray) -> "Axis":
        """Returns an axis between round numbers that includes zero and all the values."""
        low, high = min(np.min(values), 0), max(np.max(values), 0)
        step = round_step((high - low or 1) / MAX_INTERVALS)
        return cls(step * math.floor(low / step), step * max(math.ceil(high / step), 1))

    def position(self, value: Any) -> Any:
        """Returns how far along the axis a value or an array of values lies, in per cent."""
        return np.round(100 * (value - self.low) / (self.high - self.low), 3)

    def ticks(
        self, spacing: Callable[[float], float] = round_step, label: Callable[[float], str] = number
    ) -> list[Tick]:
        """Returns evenly spaced ticks. `spacing` rounds the least step up to a pleasant one."""
        step = spacing((self.high - self.low) / MAX_INTERVALS * (1 - TOLERANCE))
        first = math.ceil(self.low / step - TOLERANCE)
        last = math.floor(self.high / step + TOLERANCE)
        values = [count * step for count in range(first, last + 1)]
        return [Tick(self.position(value), label(value)) for value in values]


class Bar(NamedTuple):
    """A span on a timeline. Bars that overlap lie in different lanes."""

    left: float
    width: float
    lane: int = 0


class Timeline(NamedTuple):
    """The bars of a video's events, and the ticks of the axis below them."""

    bars: list[Bar]
    ticks: list[Tick]


def timeline(spans: Sequence[tuple[float, float]], duration: float = 0) -> Timeline:
    """Returns a bar for each span of seconds, in the first lane that is free at its start."""
    axis = Axis(0, max(duration, *(end for _, end in spans)) or 1)
    bars = []
    busy_until: dict[int, float] = {}
    for start, end in spans:
        free = [lane for lane, until in busy_until.items() if until <= start]
        lane = free[0] if free else len(busy_until)
        busy_until[lane] = end
        bars.append(Bar(axis.position(start), axis.position(end - start), lane))
    return Timeline(bars, axis.ticks(_clock_step, clock))
