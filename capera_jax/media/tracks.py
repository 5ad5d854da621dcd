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


def place_at(track: Track, time: float) -> Place | None:
    """The latest fix, or just before a run of them the first."""
    after = bisect.bisect_right(track, time, key=lambda fix: fix.time)
    near = (fix for fix in track[max(after - 1, 0) : after + 1] if abs(fix.time - time) <= REACH)
    return next((fix.place for fix in near), None)


def outline(track: Track) -> list[Place]:
    """For drawing: a place a second, the last, and none twice in a row."""
    by_second = {math.floor(fix.time): fix for fix in reversed(track)}
    places = [fix.place for fix in (*reversed(by_second.values()), *track[-1:])]
    return [place for place, last in zip(places, [None, *places], strict=False) if place != last]
