"""Reduces a track to the few places that a map of many flights, or a search by area, needs."""

import bisect
from collections.abc import Sequence

import numpy as np

from capera_jax.media.tracks import Place, Track, fix_at

MOST_PLACES = 80
FINEST_METRES = 2.0  # A receiver's noise is about as large.


def simplified(track: Sequence[Place]) -> list[Place]:
    """Returns the corners of a track, rounded to about a metre."""
    return [Place(round(north, 5), round(east, 5)) for north, east in _corners(track)]


def way_between(track: Track, start: float, end: float) -> list[Place]:
    """Returns the corners of the way that a camera went between two times."""
    first, last = (bisect.bisect(track, time, key=lambda fix: fix.time) for time in (start, end))
    fixes = filter(None, [fix_at(track, start), *track[first:last]])
    return _corners([fix.place for fix in fixes])


def _corners(track: Sequence[Place]) -> list[Place]:
    """Leaves out the places that lie on a straight line between others (Douglas and Peucker)."""
    if len(track) < 3:
        return list(track)
    import cv2

    metres = np.array([place.offset(track[0]) for place in track], np.float32)
    metres[-1] += 0.01  # OpenCV takes a line that ends where it began for a ring, with no start.
    numbers = {tuple(point): number for number, point in enumerate(metres.tolist())}
    tolerance = FINEST_METRES
    while len(kept := cv2.approxPolyDP(metres, tolerance, closed=False)) > MOST_PLACES:
        tolerance *= 1.5
    return [track[numbers[tuple(point)]] for point in kept[:, 0].tolist()]
