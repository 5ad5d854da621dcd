"""GPS tracks, which say where a camera was at each time."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

EARTH_RADIUS = 6_371_000.0  # Metres.
REACH = 2.0  # Seconds. Some logs begin a second after their video, and none is trusted further.


class Place(NamedTuple):
    """A position on the Earth, in degrees."""

    latitude: float
    longitude: float

    @property
    def is_real(self) -> bool:
        """Whether it is on the globe and has no zero, which cameras write without a fix."""
        return abs(self.latitude) <= 90 and abs(self.longitude) <= 180 and all(self)

    def offset(self, origin: "Place") -> tuple[float, float]:
        """Returns the metres east and north of `origin`, on a flat map centred there."""
        east = (self.longitude - origin.longitude + 180) % 360 - 180
        north = self.latitude - origin.latitude
        degree = math.radians(EARTH_RADIUS)
        return east * degree * math.cos(math.radians(origin.latitude)), north * degree


class Fix(NamedTuple):
    """One GPS reading: a time in the video, and the camera's place at that time."""

    time: float  # Seconds into the video.
    place: Place


Track = Sequence[Fix]  # The fixes are in order of time.


def fix_at(track: Track, time: float) -> Fix | None:
    """Returns the last fix before a time, or else the next, if it is within `REACH`."""
    after = bisect.bisect_right(track, time, key=lambda fix: fix.time)
    near = (fix for fix in track[max(after - 1, 0) : after + 1] if abs(fix.time - time) <= REACH)
    return next(near, None)


def place_of_span(track: Track, start: float, end: float) -> Place | None:
    """Returns the place at the middle of a span."""
    fix = fix_at(track, (start + end) / 2)
    return fix.place if fix else None


def every_second(track: Track) -> list[Fix]:
    """Returns the first fix of each second, and the last of all."""
    by_second = {math.floor(fix.time): fix for fix in reversed(track)}
    return list(dict.fromkeys([*reversed(by_second.values()), *track[-1:]]))


def outline(track: Track) -> list[Place]:
    """Returns the places to draw: one for each second and the last, with no repeats."""
    return [place for place, _ in itertools.groupby(fix.place for fix in every_second(track))]
