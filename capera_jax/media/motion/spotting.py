"""Finds the parts of a frame that lie elsewhere in its neighbours, once the ground is aligned.

The spots that differ most from both neighbours are searched for in them. The edges around a spot
that move in the same way give its box.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from capera_jax.media.motion.ground import Alignment, Strengths, quantile
from capera_jax.media.motion.matching import Shifts, match
from capera_jax.media.motion.records import Corners, Vector
from capera_jax.media.pictures import Grey

# So many spots of a frame are searched for, which bounds the time that it takes. Frames that are
# over so many seconds apart need a much wider search, so they get half as many.
SPOTS, FAR_APART = 10, 0.6
SECOND_TRIES = 2  # So many of the clearest get a second search if the first fails.
CELL = 4  # Spots are sought on a grid of this many pixels.
LEAST_CHANGE = 3.0  # A spot differs from both neighbours by so many grey levels on average.
# In a view with depth whole regions are misaligned, so a spot must have changed so many times as
# much as its surroundings.
ISOLATED = 1.5
LEAST_EDGE, LEAST_GAIN = 10, 4  # In grey levels: an edge's step, and what a shift must explain.
LEAST_AREA = 12  # Fewer moving pixels than this are noise.
STRAY = 0.02  # This share of them is left out at each side of a box, since some fit by chance.
NEARBY = 48  # A subject is first sought within so many pixels of its spot, as most are small.


class Patch(NamedTuple):
    """Pixels that move together against the homography."""

    box: Corners
    shifts: Shifts  # These are in the two aligned neighbours.
    evidence: float  # The grey levels that its motion explains, summed over its pixels.
    is_pinned: bool  # Whether it fits as well if it is taken to stay put in the picture.


class Comparison:
    """A frame, with the one before it and the one after it laid on top."""

    def __init__(
        self, pixels: Grey, others: Sequence[Grey], alignments: Sequence[Alignment], has_depth: bool
    ) -> None:
        # A little blur keeps that of the warp from making a difference.
        self._frame, *self._unaligned = (cv2.GaussianBlur(p, (3, 3), 0) for p in (pixels, *others))
        self._aligned = list(map(self._warped, self._unaligned, alignments))
        self._seconds = np.array([alignment.seconds for alignment in alignments])
        self._edges = cv2.morphologyEx(self._frame, cv2.MORPH_GRADIENT, _square(3))
        self._has_depth = has_depth

    def moving_patches(self, strengths: Strengths) -> Iterator[Patch]:
        """Yields the patches that move, given the strength of the corner at each place."""
        change = self._change()
        # Along a straight edge no shift can be measured, so a change counts only at a corner.
        usable = np.minimum(change, 4 * self._pooled(strengths, CELL // 2))
        scores = usable * (usable > LEAST_CHANGE) / (cv2.blur(change, (17, 17)) + 2)
        scores = cv2.copyMakeBorder(scores[2:-2, 2:-2], 2, 2, 2, 2, cv2.BORDER_CONSTANT)
        for number in range(SPOTS // 2 if abs(self._seconds).max() > FAR_APART else SPOTS):
            _, score, _, cell = cv2.minMaxLoc(scores)
            if score <= (ISOLATED if self._has_depth else 0):
                return
            scores[_region([*cell, *cell], 3)] = 0
            patch = self._patch_at(np.array(cell))
            if not patch and number < SECOND_TRIES:
                # At a subject's corner the template is mostly ground, so it is moved inwards.
                near = cv2.moments(change[_region([*cell, cell[0] + 1, cell[1] + 1], 2)] ** 2)
                patch = self._patch_at(
                    np.array([near["m10"], near["m01"]]) / near["m00"] + cell - 2
                )
            if patch:
                yield patch
                scores[_region((patch.box // CELL).tolist(), 1)] = 0

    def _patch_at(self, cell: Vector) -> Patch | None:
        spot = ((cell + 0.5) * CELL).astype(int)
        shifts = match(self._frame, self._aligned, self._seconds, spot)
        return None if shifts is None else self._patch(spot, shifts, NEARBY)

    def _warped(self, other: Grey, alignment: Alignment) -> Grey:
        """Lays a frame on this one, at the same exposure. Ground that it lacks is unchanged."""
        frame, how = self._frame, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpPerspective(
            other,
            alignment.homography,
            frame.shape[::-1],
            frame.copy(),
            how,
            cv2.BORDER_TRANSPARENT,
        )
        brighter = quantile((warped[::16, ::16].astype(int) - frame[::16, ::16]).ravel())
        return cv2.addWeighted(warped, 1, warped, 0, -float(brighter)) if brighter else warped

    def _change(self) -> Float[np.ndarray, "rows columns"]:
        """Returns how much each cell differs from the more similar neighbour."""
        differences = (cv2.absdiff(self._frame, other) for other in self._aligned)
        # An edge that is misaligned by a third of a pixel changes by a sixth of its step.
        excesses = (cv2.addWeighted(one, 1, self._edges, -1 / 6, 0) for one in differences)
        return np.minimum(*(self._pooled(cv2.blur(one, (7, 7)), CELL) for one in excesses))

    def _pooled(self, image: np.ndarray, step: int) -> Float[np.ndarray, "rows columns"]:
        rows, columns = (side // CELL for side in self._frame.shape)
        whole_cells = image[: rows * step, : columns * step]
        return cv2.resize(whole_cells, (columns, rows)).astype(np.float32)

    def _patch(self, spot: Vector, shifts: Shifts, reach: int) -> Patch | None:
        """Returns the edges around a spot that move as it does, if there are enough."""
        region = _region(2 * spot.tolist(), reach)
        here, edges = self._frame[region], self._edges[region]
        origin, size = np.array([region[1].start, region[0].start]), here.shape[::-1]
        centres = (origin + (np.array(size) - 1) / 2 + shifts).tolist()
        errors = _errors(here, map(cv2.getRectSubPix, self._aligned, [size] * 2, centres))
        changes = _errors(here, (other[region] for other in self._aligned))
        gains = cv2.addWeighted(changes, 1, errors, -2, 0)
        fits = (edges > LEAST_EDGE) & (errors < edges // 2)
        moves = cv2.medianBlur((fits & (gains > LEAST_GAIN)).view(np.uint8), 3)
        if self._has_depth:
            joined = cv2.dilate(moves, _square(5))
        else:  # An edge along the way fits with the shift and without it. It joins what moves.
            joins = cv2.medianBlur((fits & (errors <= changes // 2 + 2)).view(np.uint8), 3)
            joined = cv2.dilate(moves | joins, _square(7))

        seed = (spot - origin).tolist()
        if not joined[seed[1], seed[0]]:
            return None
        cv2.floodFill(joined, None, seed, 2)
        moves = moves * (joined == 2)
        if cv2.countNonZero(moves) < LEAST_AREA:
            return None
        box = origin + _bounds(cv2.addWeighted(edges, 1, errors, -2, 0) * moves)
        if abs(box - spot).max() > 0.8 * reach:
            return self._patch(spot, shifts, 3 * reach)
        unshifted = _errors(here, (other[region] for other in self._unaligned))
        is_pinned = cv2.mean(unshifted, moves)[0] <= cv2.mean(errors, moves)[0] + 0.5
        return Patch(box.ravel(), shifts, cv2.sumElems(gains * moves)[0], is_pinned)


def _errors(pixels: Grey, others: Iterator[Grey]) -> Grey:
    """Returns the greater of the differences from two neighbours."""
    return cv2.blur(cv2.max(*(cv2.absdiff(pixels, other) for other in others)), (3, 3))


def _bounds(weights: Grey) -> np.ndarray:
    """Returns the top left and the bottom right of nearly all the weight."""
    sums = cv2.integral(weights)
    limits = np.array([STRAY, 1 - STRAY]) * sums[-1, -1]
    (left, right), (top, bottom) = (
        one.searchsorted(limits) for one in (sums[-1, 1:], sums[1:, -1])
    )
    return np.array([[left, top], [right + 1, bottom + 1]])


@functools.cache
def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _region(box: Sequence[int], margin: int) -> tuple[slice, slice]:
    x0, y0, x1, y1 = box
    return slice(max(y0 - margin, 0), y1 + margin), slice(max(x0 - margin, 0), x1 + margin)
