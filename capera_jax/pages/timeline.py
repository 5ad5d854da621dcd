"""Events as bars along a video's time."""

from collections.abc import Sequence
from typing import NamedTuple

from capera_jax.pages.axes import Axis, Tick, clock_step
from capera_jax.pages.rendering import clock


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
