"""Compares a frame with the one before it and the one after it, which it treats alike."""

import cv2
import numpy as np

from capera_jax.media.motion import ground
from capera_jax.media.motion.parallax import Ground
from capera_jax.media.motion.records import Observation, View
from capera_jax.media.motion.spotting import Comparison

LEAST_SIDE = 24  # A picture with a shorter side has no room for a window and its search.
MOST_UNEVEN = 3.0  # No subject is sought if one neighbour is so many times as far as the other.
NOISE = 12  # Noise and compression change no square of 3 x 3 pixels by more grey levels.

# Files are already read on several threads beside JAX's, and a pool of OpenCV's would not survive
# a fork.
cv2.setNumThreads(0)


def observe(before: View | None, view: View, after: View | None) -> Observation:
    """Returns how the view travels around a frame, and what moves over the ground in it."""
    sides = np.array(view.pixels.shape[::-1])
    if min(sides) < LEAST_SIDE:
        return Observation(view.time, sides, None, None, [])
    strengths = ground.corner_strengths(view.pixels)
    corners = ground.spread_corners(strengths)
    back, ahead = ground.align(view, before, corners), ground.align(view, after, corners)
    sightings = []
    if before and after and back and ahead:
        shorter, longer = sorted([-back.seconds, ahead.seconds])
        scene = Ground(back, ahead, sides)
        if scene.is_known and longer <= MOST_UNEVEN * shorter:
            others = before.pixels, after.pixels
            comparison = Comparison(view.pixels, others, (back, ahead), scene.has_depth)
            patches = comparison.moving_patches(strengths)
            sightings = list(filter(None, map(scene.sighting, patches)))
    arriving, leaving = (one.travel(sides) if one else None for one in (back, ahead))
    is_unchanged = after is None or (ahead is not None and _are_same(view, after))
    return Observation(view.time, sides, arriving, leaving, sightings, is_unchanged)


def _are_same(view: View, other: View) -> bool:
    change = cv2.absdiff(*(cv2.blur(one.pixels, (3, 3)) for one in (view, other)))
    return bool(change.max() <= NOISE)
