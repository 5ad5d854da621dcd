"""GPS tracks, which say where a camera was at each time."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

EARTH_RADIUS = 6_371_000.0  # Metres.
REACH = 2.0  # Seconds. Some logs begin a second after their video, and none is trusted further.
AGREEMENT_METRES = 100.0  # Two places that are this close count as the same.
TOP_SPEED = 60.0  # Metres a second. No camera drone is faster, so more means a jump of the GPS.
# A speed is measured between the fixes this many seconds before and after a time. That reaches
# the neighbours in a log with a fix each second, and a turn barely shortens so short a path.
SPEED_REACH = 1.5
MIN_SPEED_SECONDS = 1.0  # A receiver gives a few readings a second, which a log repeats.
# Rounding may move a speed by this many metres a second. Five decimals suffice, and four do not.
SPEED_ERROR = 0.6


class Place(NamedTuple):
    """A position on the Earth, in degrees."""

    latitude: float
    longitude: float

    @property
    def is_real(self) -> bool:
        """Whether it is on the globe and is not what cameras write without a fix: 0, or nearly."""
        north, east = abs(self.latitude), abs(self.longitude)
        return 0 < north <= 90 and 0 < east <= 180 and north + east > 0.01

    @property
    def direction(self) -> tuple[float, float, float]:
        """The unit vector to it from the Earth's centre, with z through the North Pole."""
        north, east = math.radians(self.latitude), math.radians(self.longitude)
        return math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)

    def distance(self, other: "Place") -> float:
        """Returns the metres to another place, along a great circle."""
        chord = math.dist(self.direction, other.direction)
        return 2 * EARTH_RADIUS * math.asin(min(chord / 2, 1))

    def offset(self, origin: "Place") -> tuple[float, float]:
        """Returns the metres east and north of `origin`, on a flat map centred there."""
        east = (self.longitude - origin.longitude + 180) % 360 - 180
        north = self.latitude - origin.latitude
        degree = math.radians(EARTH_RADIUS)
        return east * degree * math.cos(math.radians(origin.latitude)), north * degree


class Fix(NamedTuple):
    """One GPS reading: a time in the video, and where the camera was then, and how fast."""

    time: float  # Seconds into the video.
    place: Place
    height: float | None = None  # Metres above take-off.
    speed: float | None = None  # Metres a second over the ground.
    altitude: float | None = None  # Metres above the sea, as the camera reckons it.
    heading: float | None = None  # Degrees clockwise from north, in which the camera points.

    def fields(self) -> dict[str, Any]:
        """Returns the place and the readings under the names that they have in a caption's row."""
        _, place, *readings = self
        return place._asdict() | dict(zip(READINGS, readings, strict=True))


READINGS = Fix._fields[2:]


Track = Sequence[Fix]  # The fixes are in order of time.


def fix_at(track: Track, time: float) -> Fix | None:
    """Returns the last fix before a time, or else the next, if it is within `REACH`."""
    after = bisect.bisect_right(track, time, key=lambda fix: fix.time)
    near = (fix for fix in track[max(after - 1, 0) : after + 1] if abs(fix.time - time) <= REACH)
    return next(near, None)


def fix_of_span(track: Track, start: float, end: float) -> Fix | None:
    """Returns the fix at the middle of a span."""
    return fix_at(track, (start + end) / 2)


def agree(first: Track, second: Track, metres: float = AGREEMENT_METRES) -> bool:
    """Returns whether two tracks are close at each time for which both have a fix."""
    pairs = ((fix_at(first, fix.time), fix) for fix in second)
    return all(math.hypot(*one.place.offset(other.place)) <= metres for one, other in pairs if one)


def with_speeds(track: Track, rounding: float, pace: float = 1.0) -> list[Fix]:
    """Gives each fix that lacks a speed the one that its neighbours show, if they can.

    `rounding` is the step, in degrees, to which the coordinates were rounded. `pace` is the real
    time that a second of the video shows.
    """
    shortest = max(rounding * math.radians(EARTH_RADIUS) / SPEED_ERROR, MIN_SPEED_SECONDS)
    times, reach = np.array([fix.time for fix in track]), SPEED_REACH / min(pace, 1)
    firsts = np.searchsorted(times, times - reach).tolist()
    lasts = (np.searchsorted(times, times + reach, side="right") - 1).tolist()
    measured, read_at = [], _reading_times(track, MIN_SPEED_SECONDS / pace)
    for fix, first, last in zip(track, firsts, lasts, strict=True):
        seconds = (read_at[last] - read_at[first]) * pace
        if fix.speed is None and seconds >= shortest:
            speed = math.hypot(*track[last].place.offset(track[first].place)) / seconds
            fix = fix._replace(speed=round(speed, 1) if speed <= TOP_SPEED else None)
        measured.append(fix)
    return measured


def _reading_times(track: Track, longest: float) -> list[float]:
    """Returns when each fix was read. One that is repeated for under `longest` was read once."""
    times = []
    for _, run in itertools.groupby(track, key=lambda fix: fix.place):
        own = [fix.time for fix in run]
        times += [own[0] if time - own[0] < longest else time for time in own]
    return times


def thinned(times: ArrayLike, rate: float) -> Int[np.ndarray, " kept"]:
    """Returns the positions of the first time in each `1 / rate` of a second, and of the last."""
    periods = np.floor(np.multiply(times, rate) + 1e-6)
    is_kept = np.diff(periods, prepend=-np.inf) != 0
    is_kept[-1:] = True
    return np.flatnonzero(is_kept)


def every_second(track: Track) -> list[Fix]:
    """Returns the first fix of each second, and the last of all."""
    return [track[number] for number in thinned([fix.time for fix in track], rate=1)]


def outline(track: Track) -> list[Place]:
    """Returns the places to draw: one for each second and the last, with no repeats."""
    return [place for place, _ in itertools.groupby(fix.place for fix in every_second(track))]
