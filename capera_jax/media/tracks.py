"""Where a camera was, and when."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

EARTH_RADIUS = 6_371_000.0  # Metres.
REACH = 2.0  # Seconds. Some logs begin a second after their video, and none is trusted further.


class Place(NamedTuple):
    latitude: float
    longitude: float

    @property
    def is_real(self) -> bool:
        """Without a fix, cameras write zeros."""
        return abs(self.latitude) <= 90 and abs(self.longitude) <= 180 and all(self)

    def offset(self, origin: "Place") -> tuple[float, float]:
        """Metres east and north of `origin`, on a map that is true around it."""
        east = (self.longitude - origin.longitude + 180) % 360 - 180
        north = self.latitude - origin.latitude
        degree = math.radians(EARTH_RADIUS)
        return east * degree * math.cos(math.radians(origin.latitude)), north * degree


class Fix(NamedTuple):
    time: float  # Seconds into the video.
    place: Place


Track = Sequence[Fix]  # In order of time.


def fix_at(track: Track, time: float) -> Fix | None:
    """Returns the latest fix, or just before a run of fixes its first."""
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
    """For drawing: a place a second, the last, and none twice in a row."""
    places = [fix.place for fix in every_second(track)]
    return [place for place, last in zip(places, [None, *places], strict=False) if place != last]
