"""Finds the times at which something comes into a steady view in which nothing was moving."""

from collections.abc import Iterator, Sequence

import numpy as np

from capera_jax.media.motion.camera import camera_of
from capera_jax.media.motion.following import moving_tracks
from capera_jax.media.motion.records import Observation

# The view is still and empty for so many seconds before, so a busy scene is not cut to pieces. The
# events on both sides last as long.
CALM = 2.5
# A subject is seen once it is whole in three frames, so it was outside at most so many before.
LATE_FRAMES = 4


def entrances(observations: Sequence[Observation]) -> Iterator[float]:
    """Yields the time of the last frame before each entrance, in order."""
    tracks = moving_tracks(observations)
    times = np.array([observation.time for observation in observations])
    busy = np.zeros(len(times), bool)
    for track in tracks:
        busy[min(track.sightings) : max(track.sightings) + 1] = True
    for track in sorted(tracks, key=lambda track: min(track.sightings)):
        number, first = next(iter(track.sightings.items()))
        start = int(np.searchsorted(times, times[number - 1] - CALM))
        if busy[start:number].any() or camera_of(observations[start : number + 1]) != "still":
            continue
        for earlier in reversed(range(max(number - LATE_FRAMES, 0), number)):
            box = first.box.reshape(2, 2) + first.drift * (times[earlier] - times[number])
            if box.min() < 0 or (box > observations[number].sides).any():
                yield float(times[earlier])
                break
