"""Where values lie on an axis. Places are in per cent, so that a figure fits any screen."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capera_jax.pages.rendering import clock

CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)  # Seconds.
TICKS = 5  # The most intervals on an axis.
SLACK = 1e-9  # So that rounding neither loses a tick at an end nor widens the step.


class Tick(NamedTuple):
    place: float
    label: str


def number(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 10_000 else f"{value:,g}"


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`."""
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)


def whole_step(least: float) -> float:
    return round_step(max(least, 1))


def clock_step(least: float) -> float:
    return next((step for step in CLOCK_STEPS if step >= least), 3600 * math.ceil(least / 3600))


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float] | np.ndarray) -> "Axis":
        """From a round number at or below zero and the values, to one above them."""
        low, high = min(np.min(values), 0), max(np.max(values), 0)
        step = round_step((high - low or 1) / TICKS)
        return cls(step * math.floor(low / step), step * max(math.ceil(high / step), 1))

    def place(self, value: Any) -> Any:
        return np.round(100 * (value - self.low) / (self.high - self.low), 3)

    def ticks(
        self, spacing: Callable[[float], float] = round_step, label: Callable[[float], str] = number
    ) -> list[Tick]:
        step = spacing((self.high - self.low) / TICKS * (1 - SLACK))
        first, last = math.ceil(self.low / step - SLACK), math.floor(self.high / step + SLACK)
        values = [count * step for count in range(first, last + 1)]
        return [Tick(self.place(value), label(value)) for value in values]


class Bar(NamedTuple):
    left: float
    width: float
    lane: int = 0


class Timeline(NamedTuple):
    bars: list[Bar]
    ticks: list[Tick]


def timeline(spans: Sequence[tuple[float, float]], duration: float = 0) -> Timeline:
    """Each span takes the first lane that is free at its start."""
    axis = Axis(0, max(duration, *(end for _, end in spans)) or 1)
    bars = []
    busy_until: dict[int, float] = {}
    for start, end in spans:
        free = [lane for lane, until in busy_until.items() if until <= start]
        lane = free[0] if free else len(busy_until)
        busy_until[lane] = end
        bars.append(Bar(axis.place(start), axis.place(end - start), lane))
    return Timeline(bars, axis.ticks(clock_step, clock))
