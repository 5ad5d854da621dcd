"""The few places by which the map of all flights draws a track."""

import itertools
import math

from capera_jax.catalogue.outlines import MOST_PLACES, simplified
from capera_jax.media.tracks import Place


def test_a_flight_that_returns_to_its_start_keeps_its_corners():
    corners = [(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)]
    steps = [
        (a + (c - a) * step / 50, b + (d - b) * step / 50)
        for (a, b), (c, d) in itertools.pairwise(corners)
        for step in range(51)
    ]
    line = simplified([Place(52 + north / 100, 4 + east / 100) for north, east in steps])
    assert line == [(52 + north / 100, 4 + east / 100) for north, east in corners]


def test_a_winding_track_is_cut_down_even_across_180_degrees():
    def longitude(step):
        return (179.99 + step / 1e5 + 180) % 360 - 180

    track = [Place(-16 + math.sin(step / 9) * step / 1e6, longitude(step)) for step in range(2000)]
    line = simplified(track)
    assert MOST_PLACES / 4 < len(line) <= MOST_PLACES
    assert line[0] == track[0] and line[-1].distance(track[-1]) < 1
