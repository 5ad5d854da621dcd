"""Searches for a spot of a frame in the frames before and after it.

It must come from one side and go to the other at one speed, which ripples, leaves, flicker and
the pulses of compression do not.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from capera_jax.media.motion.records import Vector
from capera_jax.media.pictures import Grey

Costs = Float[np.ndarray, "shifts shifts"]
Shifts = Float[np.ndarray, "neighbours 2"]

RADIUS = 4  # The template has 9 x 9 pixels, so that it fits on the smallest subjects.
TOP_SPEED, MOST_SHIFT = 250, 200  # The search reaches so many pixels a second, and in all.
SLACK = 5  # The speeds before and after may differ by so many pixels a second.
# A match's squared error is at most this share of that with no shift, and of the next best's.
BETTER_THAN_STILL, BETTER_THAN_NEXT = 0.4, 0.6


def match(frame: Grey, others: Sequence[Grey], seconds: Vector, spot: Vector) -> Shifts | None:
    """Returns the spot's shift in each neighbour, if it moves at one speed beyond doubt."""
    longer = abs(seconds).max()
    reach = min(math.ceil(TOP_SPEED * longer), MOST_SHIFT)
    slack = max(round(SLACK * longer), 1)
    template = _around(frame, spot, RADIUS)
    costs = [
        cv2.matchTemplate(_around(other, spot, reach + RADIUS), template, cv2.TM_SQDIFF)
        for other in others
    ]
    # Each neighbour's costs are laid out by velocity, so that they can be added.
    shares, leeway = seconds / longer, np.ones((2 * slack + 1,) * 2, np.uint8)
    joint = np.add(*map(_scaled, (cv2.erode(cost, leeway) for cost in costs), shares))
    least, _, place, _ = cv2.minMaxLoc(joint)
    (x, y), apart = place, 2 * slack + 2  # The next best lies beyond the best one's leeway.
    cv2.rectangle(joint, (x - apart, y - apart), (x + apart, y + apart), math.inf, cv2.FILLED)
    noise = 2 * template.size  # That is one grey level in each pixel of both neighbours.
    still = sum(cost[reach, reach] for cost in costs)
    if least + noise > min(BETTER_THAN_STILL * still, BETTER_THAN_NEXT * joint.min()):
        return None
    guesses = np.outer(shares, np.subtract(place, reach)).round().astype(int) + reach
    places = [_minimum(cost, guess, slack + 1) for cost, guess in zip(costs, guesses, strict=True)]
    shifts = np.array(places) - reach
    before, after = shifts / seconds[:, None]
    return shifts if math.hypot(*(after - before)) < math.hypot(*(after + before)) / 2 else None


def _around(pixels: Grey, spot: Vector, radius: int) -> Grey:
    return cv2.getRectSubPix(pixels, (2 * radius + 1,) * 2, spot.tolist())


def _scaled(costs: Costs, share: float) -> Costs:
    """Returns the cost of `share` times each shift."""
    offset = len(costs) // 2 * (1 - share)
    matrix = np.array([[share, 0, offset], [0, share, offset]])
    how = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(costs, matrix, costs.shape, flags=how)


def _minimum(costs: Costs, guess: Vector, within: int) -> list[float]:
    """Returns the place of the least cost near a guess, to a fraction of a pixel."""
    left, top = (min(max(at - within, 1), len(costs) - 2 * within - 2) for at in guess.tolist())
    x, y = cv2.minMaxLoc(costs[top : top + 2 * within + 1, left : left + 2 * within + 1])[2]
    x, y = left + x, top + y
    row, column = costs[y, x - 1 : x + 2].tolist(), costs[y - 1 : y + 2, x].tolist()
    return [x + _vertex(*row), y + _vertex(*column)]


def _vertex(before: float, middle: float, after: float) -> float:
    """Returns the offset of the lowest point of a parabola through three costs."""
    return min(max((before - after) / max(2 * (before + after - 2 * middle), 1), -0.5), 0.5)
