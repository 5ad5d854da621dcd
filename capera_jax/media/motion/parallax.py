"""Tells a patch that moves over the ground from one that only stands above it."""

import math

import numpy as np

from capera_jax.media.motion.ground import Alignment, Points, quantile, transformed
from capera_jax.media.motion.records import Sighting, Vector
from capera_jax.media.motion.spotting import NEARBY, Patch

AROUND = 12  # The ground at a patch is measured at so many of the nearest corners outside it.
MARGIN = 5  # A corner this many pixels from a patch still has it in its window.
LEAST_SPEED = 3.0  # In pixels a second. Anything slower is within the alignment's error.
# A moving view has depth if perspective bends its flow by the first speed, or if a quarter of its
# corners stray from the homography by the second. A flat picture's noise gives half as much.
BENDING, STRAYING = 0.6, 1.5
STANDS_OUT = 4.0  # A mover is so many times as fast as the corners around it are among themselves.
# Parallax lies within this angle of the way that nearer things go, and is at most so many times as
# fast as the ground. Over flat ground only a lone mast can have any, and its way is known well.
CONE, MOST_PARALLAX = math.radians(40), 10.0
FLAT_CONE, FLAT_PARALLAX = math.radians(12), 0.6


class Ground:
    """The corners that were followed through three frames, with their speeds against the plane."""

    def __init__(self, before: Alignment, after: Alignment, sides: Vector) -> None:
        self._alignments, self._sides = (before, after), sides
        arriving, leaving = before.residuals(), after.residuals()
        residuals = (arriving + leaving) / 2
        is_steady = _lengths(leaving - arriving) < _lengths(residuals) + 2 * LEAST_SPEED
        usable = before.followed & after.followed & is_steady
        self._corners, self._residuals = before.corners[usable], residuals[usable]
        self._x, self._y = self._corners.T.astype(float)
        self.is_known = len(self._corners) >= AROUND
        self.has_depth = self.is_known and self._shows_depth()

    def sighting(self, patch: Patch) -> Sighting | None:
        """Returns how a patch moves over the ground around it, or None if it does not."""
        x0, y0, x1, y1 = patch.box.tolist()
        outside = np.flatnonzero(self._squared_gaps((x0, y0, x1, y1), 1) > MARGIN**2)
        if len(outside) < AROUND // 2:
            return None
        around = self._nearest(outside, (x0, y1 if self.has_depth else y0, x1, y1))
        ground, seconds = quantile(around), [one.seconds for one in self._alignments]
        velocity = (patch.shifts[1] - patch.shifts[0]) / (seconds[1] - seconds[0]) - ground
        if math.hypot(*velocity) < LEAST_SPEED:
            return None

        # A large patch in a view with depth is often a hill or a building, with more of it around.
        share = 0.7 if self.has_depth and max(x1 - x0, y1 - y0) > NEARBY else 0.5
        unrest = quantile(_lengths(around - ground), share)
        middle = np.array([[x0 + x1, y0 + y1]]) / 2
        flow = self._flow(middle)[0] + ground
        if self.has_depth:
            # Seen from above, a nearer thing outruns the ground. Seen from the side it goes as the
            # ground lower in the picture does, which also holds while the camera turns or circles.
            lower = (x0 + x1) / 2, y1 + self._sides[1] / 4
            below = quantile(self._nearest(outside, (*lower, *lower)))
            ways = flow, self._flow(np.array([lower]))[0] + below - flow
            is_parallax = any(_is_along(velocity, way, CONE, MOST_PARALLAX) for way in ways)
        else:
            is_parallax = _is_along(velocity, flow, FLAT_CONE, FLAT_PARALLAX)
        may_stand = is_parallax or math.hypot(*velocity) < STANDS_OUT * unrest

        earlier, later = (
            transformed(middle + shift, alignment.homography)[0]
            for shift, alignment in zip(patch.shifts, self._alignments, strict=True)
        )
        drift = (later - earlier) / (seconds[1] - seconds[0])
        return Sighting(
            patch.box, velocity, drift, patch.evidence, patch.is_pinned, may_stand, self.has_depth
        )

    def _shows_depth(self) -> bool:
        # In complex numbers, the flow of a pan, a zoom or a turn is a line.
        places, flow = self._corners @ [1, 1j], self._flow(self._corners) @ [1, 1j]
        places -= places.mean()
        slope = np.vdot(places, flow) / np.vdot(places, places)
        bending = quantile(abs(flow.mean() + slope * places - flow))
        straying = min(quantile(_lengths(self._residuals), 0.75), quantile(abs(flow)))
        return bool(bending > BENDING or straying > STRAYING)

    def _nearest(self, chosen: np.ndarray, box: tuple[float, ...]) -> Points:
        """Returns the residuals of the chosen corners that are nearest to a box."""
        # Seen from the side, the ground beside a thing is as far off as it, and that above is not.
        distances = self._squared_gaps(box, 3 if self.has_depth else 1)[chosen]
        return self._residuals[chosen[distances.argsort(kind="stable")[:AROUND]]]

    def _squared_gaps(self, box: tuple[float, ...], stretch: float) -> np.ndarray:
        """Returns each corner's squared distance from a box, with heights stretched."""
        x0, y0, x1, y1 = box
        across = np.minimum(np.maximum(self._x, x0), x1) - self._x
        down = stretch * (np.minimum(np.maximum(self._y, y0), y1) - self._y)
        return across * across + down * down

    def _flow(self, points: Points) -> Points:
        before, after = self._alignments
        return (before.flow(points) + after.flow(points)) / 2


def _is_along(velocity: Vector, way: Vector, cone: float, most: float) -> bool:
    """Returns whether a velocity is within an angle of a way, and at most so many times it."""
    speed, length = math.hypot(*velocity), math.hypot(*way)
    return bool(speed < most * length and velocity @ way > math.cos(cone) * speed * length)


def _lengths(vectors: Points) -> np.ndarray:
    return np.hypot(*vectors.T)
