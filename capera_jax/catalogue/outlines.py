"""Reduces a track to the few places that a map of many flights needs."""

from collections.abc import Sequence

import numpy as np

from capera_jax.catalogue.antimeridian import cut_at_antimeridian
from capera_jax.media.tracks import Place

MOST_PLACES = 80
FINEST_METRES = 2.0  # A receiver's noise is about as large.


def simplified(track: Sequence[Place]) -> list[list[Place]]:
    """Returns lines that follow a track (Douglas and Peucker) and do not cross 180 degrees."""
    import cv2

    metres = np.array([place.offset(track[0]) for place in track], np.float32)
    metres[-1] += 0.01  # OpenCV takes a line that ends where it began for a ring, with no start.
    numbers = {tuple(point): number for number, point in enumerate(metres.tolist())}
    tolerance = FINEST_METRES
    while len(kept := cv2.approxPolyDP(metres, tolerance, closed=False)) > MOST_PLACES:
        tolerance *= 1.5
    places = [track[numbers[tuple(point)]] for point in kept[:, 0].tolist()]
    return cut_at_antimeridian([Place(round(north, 5), round(east, 5)) for north, east in places])
