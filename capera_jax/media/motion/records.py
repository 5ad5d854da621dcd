"""Defines what is measured of an event's motion."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

Direction = Literal["left", "right", "up", "down"]
Camera = Literal["still", "forward", "backward", "clockwise", "anticlockwise"] | Direction
Box = tuple[float, float, float, float]  # It is (x0, y0, x1, y1), from 0 to 1.


class Mover(NamedTuple):
    """Something that moves over the ground, and where it is in the picture at one time."""

    time: float
    box: Box
    direction: Direction  # It is the way over the ground, as a side of the picture.


class Motion(NamedTuple):
    """How the view travels, or None if no one way holds, and the movers, the clearest first."""

    camera: Camera | None = None
    movers: tuple[Mover, ...] = ()


class View(NamedTuple):
    """A small grey copy of a frame."""

    time: float
    pixels: UInt8[np.ndarray, "height width"]


class Observation(NamedTuple):
    """What one frame shows when it is compared with those before and after it."""

    time: float
    # The way the view travels from the frame before, and to the one after, if that was measured.
    arriving: Float[np.ndarray, " 4"] | None
    leaving: Float[np.ndarray, " 4"] | None


def joined(parts: Sequence[Motion]) -> Motion:
    """Returns the motion of an event that consists of these consecutive parts."""
    cameras = {part.camera for part in parts}
    movers = tuple(mover for part in parts for mover in part.movers)
    return Motion(cameras.pop() if len(cameras) == 1 else None, movers)
