"""Names the way that the view travels in an event, from its steps between frames."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from capera_jax.media.motion.records import Camera, Observation

# For each part of a `Travel`, the names of its negative and its positive way.
WAYS: tuple[tuple[Camera, Camera], ...] = (
    ("left", "right"),
    ("up", "down"),
    ("backward", "forward"),
    ("anticlockwise", "clockwise"),
)
LEAST_MEASURED = 0.6  # For a smaller share of the event's time, nothing is said.
# These are shares of the picture's diagonal. A viewer sees a drift of this much in all, or in a
# short event at the first speed, but never one that is slower than the second.
VISIBLE, CLEAR_SPEED, LEAST_SPEED = 0.012, 0.008, 0.001
JITTER = 0.04  # A view that wanders within this much, and gets nowhere, is hovering or hand-held.
STRIDE = 1.0  # The path is measured in steps of about so many seconds, which passes over shaking.
STRAIGHT = 0.6  # One way holds if the view ends up this share of its path's length away.
LEAD = 1.1  # The way that is named is so many times as large as any other.
# Flying ahead with the camera tilted down also brings ground in at the top. It counts as forward
# unless that is so many times the zoom, which it is from about 55 degrees below the horizon.
AHEAD = 2.5


def camera_of(observations: Sequence[Observation]) -> Camera | None:
    """Returns the one way that the view travels, `still`, or None if neither holds."""
    times, steps = [0.0], [np.zeros(4)]
    for earlier, later in itertools.pairwise(observations):
        if measured := [step for step in (earlier.leaving, later.arriving) if step is not None]:
            times.append(times[-1] + later.time - earlier.time)
            steps.append(np.mean(measured, axis=0))
    seconds, path = times[-1], np.cumsum(steps, axis=0)
    if not seconds or seconds < LEAST_MEASURED * (observations[-1].time - observations[0].time):
        return None

    knots = np.linspace(0, seconds, math.ceil(seconds / STRIDE) + 1)
    strides = np.diff([np.interp(knots, times, part) for part in path.T])
    distance = np.linalg.norm(path[-1])
    # A line through the whole path is not misled by where the shaking happens to begin and end.
    trend = np.polyfit(times, path, 1)[0]
    shaking = np.linalg.norm((path - np.outer(times, trend)).std(axis=0))
    visible = max(min(VISIBLE, CLEAR_SPEED * seconds), LEAST_SPEED * seconds, 3 * shaking)
    is_straight = distance >= STRAIGHT * np.linalg.norm(strides, axis=0).sum()
    if is_straight and min(distance, np.linalg.norm(trend) * seconds) > min(visible, JITTER):
        return _way(path[-1])
    return "still" if np.ptp(path, axis=0).max() < max(JITTER, LEAST_SPEED * seconds) else None


def _way(travel: np.ndarray) -> Camera | None:
    sizes = abs(travel)
    _, down, forward, _ = travel
    if down * forward < 0 and abs(down) < AHEAD * abs(forward):
        sizes[1:3] = 0, np.hypot(down, forward)
    *_, second, first = np.argsort(sizes)
    return WAYS[first][int(travel[first] > 0)] if sizes[first] > LEAD * sizes[second] else None
