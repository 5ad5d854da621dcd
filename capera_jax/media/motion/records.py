"""Defines what is measured of an event's motion."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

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


def joined(parts: Sequence[Motion]) -> Motion:
    """Returns the motion of an event that consists of these consecutive parts."""
    cameras = {part.camera for part in parts}
    movers = tuple(mover for part in parts for mover in part.movers)
    return Motion(cameras.pop() if len(cameras) == 1 else None, movers)
