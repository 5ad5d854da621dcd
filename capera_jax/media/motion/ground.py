"""Follows the ground from one frame to its neighbours, by corners and a homography."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from capera_jax.media.motion.records import Travel, Vector, View
from capera_jax.media.pictures import Grey

Points = Float[np.ndarray, "points 2"]
Homography = Float[np.ndarray, "3 3"]
Strengths = Float[np.ndarray, "half_height half_width"]

# Each cell of a grid gives one corner, so the ground wins by its area and not by its texture.
CELLS, LEAST_CELL = 20, 3  # The cells along the longer side, and their least side at half size.
LEAST_CORNER = 1.0  # In grey levels for each pixel. Below it lie clear sky and compression's noise.
WINDOW, LEVELS = 11, 4  # Lucas-Kanade's window and pyramid, which follow about 80 pixels.
LEAST_CORRELATION = 0.75  # A corner was followed if its two windows are this alike.
# A corner fits the homography within so many pixels, or this share of the usual shift.
TOLERANCE, RELATIVE_TOLERANCE = 0.6, 0.08
# Across a cut, fewer corners fit one homography than this number, or than this share of all.
LEAST_FITTING, LEAST_SHARE = 7, 0.1
# Corners that lie within this share of the shorter side are a subject's, not the ground's.
LEAST_SPREAD = 0.5
ONE_PLANE = 0.6  # If this share of the corners fit one plane, no other could outweigh it.
_WINDOW_Y, _WINDOW_X = np.indices((WINDOW, WINDOW), np.float32).reshape(2, -1) - WINDOW // 2


class Alignment(NamedTuple):
    """How the corners of a frame, and the ground as a whole, lie in another frame."""

    seconds: float  # The other frame is so much later. It is negative for an earlier one.
    homography: Homography
    corners: Points
    followed: Bool[np.ndarray, " points"]
    targets: Points

    def flow(self, points: Points) -> Points:
        """Returns the ground's velocity in the picture at these points, in pixels a second."""
        return (transformed(points, self.homography) - points) / self.seconds

    def residuals(self) -> Points:
        """Returns each corner's velocity after the homography has been taken out."""
        aligned = transformed(self.targets, np.linalg.inv(self.homography))
        return (aligned - self.corners) / self.seconds

    def travel(self, sides: Vector) -> Travel:
        """Returns how the view travels from the earlier frame to the later one."""
        corners = self.corners[self.followed]
        start, end = corners - sides / 2, transformed(corners, self.homography) - sides / 2
        # The flow is fitted halfway between the frames, so that playing backwards only negates it.
        halfway = np.column_stack([(start + end) / 2, np.ones(len(start))])
        _, affine = cv2.solve(halfway, end - start, flags=cv2.DECOMP_NORMAL | cv2.DECOMP_SVD)
        (wider, sinking), (leaning, taller), (right, down) = affine.tolist()
        # Circling a subject shears the picture, and climbing stretches it. A zoom or a turn shows
        # in both of its axes.
        zoom, turn = _in_both(wider, taller), _in_both(leaning, -sinking)
        diagonal, radius = np.hypot(*sides), 12**-0.5  # That is a pixel's usual way to the middle.
        parts = [-right / diagonal, -down / diagonal, zoom * radius, turn * radius]
        return np.sign(self.seconds) * np.array(parts)


def _in_both(first: float, second: float) -> float:
    """Returns their mean, but no more than 1.5 times the lesser, and 0 if they disagree."""
    most = 1.5 * min(abs(first), abs(second)) * (first * second > 0)
    return min(max((first + second) / 2, -most), most)


def transformed(points: Points, homography: Homography) -> Points:
    """Returns where a homography takes the points."""
    return cv2.perspectiveTransform(points[None], homography)[0]


def quantile(values: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Returns the median, or another quantile, of each column. NumPy's own is slow on few rows."""
    return np.sort(values, axis=0)[int(share * len(values))]


def corner_strengths(pixels: Grey) -> Strengths:
    """Returns the slope of the brightness in its weakest direction (Shi and Tomasi, 1994)."""
    eigenvalues = cv2.cornerMinEigenVal(cv2.pyrDown(pixels), 3)
    return 255 / 4 * np.sqrt(eigenvalues.clip(min=0))


def spread_corners(strengths: Strengths) -> Points:
    """Returns the strongest corner in each cell of a grid, in pixels of the whole view."""
    inner = strengths[2:-2, 2:-2]
    cell = max(max(inner.shape) // CELLS, LEAST_CELL)
    rows, columns = inner.shape[0] // cell, inner.shape[1] // cell
    grid = inner[: rows * cell, : columns * cell].reshape(rows, cell, columns, cell)
    cells = grid.swapaxes(1, 2).reshape(rows, columns, cell * cell)
    row, column = np.nonzero(cells.max(axis=-1) >= LEAST_CORNER)
    y, x = np.divmod(cells.argmax(axis=-1)[row, column], cell)
    return 2 * np.stack([column * cell + x + 2, row * cell + y + 2], axis=1).astype(np.float32)


def align(view: View, other: View | None, corners: Points) -> Alignment | None:
    """Follows the corners into another frame. Returns None if the two share no ground."""
    if not other or other.pixels.shape != view.pixels.shape or len(corners) < LEAST_FITTING:
        return None
    targets, followed = _follow(view.pixels, other.pixels, corners, corners, LEVELS)
    least = max(LEAST_FITTING, LEAST_SHARE * len(corners))
    if (plane := _plane(corners[followed], targets[followed], least)) is None:
        return None
    fitting = _fits(plane, corners, targets)
    spread = np.ptp(corners[fitting], axis=0).max() if fitting.any() else 0
    if spread < LEAST_SPREAD * min(view.pixels.shape):
        return None
    # Low over the ground, the horizon misleads the pyramid, and few corners nearby are followed.
    # Those few give a second plane, which says where to look for the others.
    strays = followed & ~fitting & (fitting.mean() < ONE_PLANE)
    if (second := _plane(corners[strays], targets[strays], LEAST_FITTING)) is not None:
        if len(lost := corners[~followed]):
            again = _follow(view.pixels, other.pixels, lost, transformed(lost, second), 1)
            targets[~followed], followed[~followed] = again
        # Subjects stand on the nearer plane, which lies lower in the picture.
        weights = followed * (0.5 + corners[:, 1] / len(view.pixels))
        plane = max(plane, second, key=lambda one: weights @ _fits(one, corners, targets))
    return Alignment(other.time - view.time, plane, corners, followed, targets)


def _follow(
    pixels: Grey, other: Grey, corners: Points, guesses: Points, levels: int
) -> tuple[Points, Bool[np.ndarray, " points"]]:
    """Returns where the corners are in the other frame, and which of them were found there."""
    targets, found, _ = cv2.calcOpticalFlowPyrLK(
        pixels,
        other,
        corners,
        guesses.copy(),
        winSize=(WINDOW, WINDOW),
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    correlations = np.vecdot(_windows(pixels, corners), _windows(other, targets))
    return targets, (found[:, 0] == 1) & (correlations > LEAST_CORRELATION)


def _plane(corners: Points, targets: Points, least: float) -> Homography | None:
    """Returns the homography that most corners fit, if `least` do."""
    if len(corners) < least:
        return None
    tolerance = float(quantile(_tolerances(corners, targets)))
    plane, fits = cv2.findHomography(corners, targets, cv2.USAC_FAST, tolerance, maxIters=100)
    # No camera halves or doubles the ground's area from one frame to the next.
    is_sound = plane is not None and fits.sum() >= least and 0.5 < np.linalg.det(plane) < 2
    return plane if is_sound else None


def _fits(plane: Homography, corners: Points, targets: Points) -> Bool[np.ndarray, " points"]:
    return np.hypot(*(transformed(corners, plane) - targets).T) < _tolerances(corners, targets)


def _tolerances(corners: Points, targets: Points) -> Float[np.ndarray, " points"]:
    return np.maximum(TOLERANCE, RELATIVE_TOLERANCE * np.hypot(*(targets - corners).T))


def _windows(pixels: Grey, points: Points) -> Float[np.ndarray, "points pixels"]:
    """Returns the window around each point, with a mean of 0 and a length of 1."""
    x, y = points[:, :1] + _WINDOW_X, points[:, 1:] + _WINDOW_Y
    windows = cv2.remap(pixels, x, y, cv2.INTER_LINEAR).astype(np.float32)
    windows -= cv2.reduce(windows, 1, cv2.REDUCE_AVG)
    return windows / np.maximum(np.sqrt(np.vecdot(windows, windows)), 1)[:, None]
