"""Defines what is measured of an event's motion."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8

Direction = Literal["left", "right", "up", "down"]
Camera = Literal["still", "forward", "backward", "clockwise", "anticlockwise"] | Direction
Box = tuple[float, float, float, float]  # It is (x0, y0, x1, y1), from 0 to 1.
Vector = Shaped[np.ndarray, " 2"]  # It is (x, y), in pixels of a `View`.
Corners = Int[np.ndarray, " 4"]  # It is a box in those pixels.
# How far the view goes right, down, forward and clockwise. Each part is the usual distance that it
# moves a pixel, as a share of the picture's diagonal.
Travel = Float[np.ndarray, " 4"]
MOST_MOVERS = 8  # A crowd gives its clearest members.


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


class Sighting(NamedTuple):
    """Something that moves in one frame. Its speeds are in pixels a second."""

    box: Corners
    velocity: Vector  # This is over the ground.
    drift: Vector  # This is in the picture.
    evidence: float  # It grows with the subject's size and contrast.
    is_pinned: bool  # Whether it stays put in the picture, as a title does.
    may_stand: bool  # Whether a fixed thing above the ground could seem to move like this.
    amid_depth: bool  # Whether the view shows parallax.


class Observation(NamedTuple):
    """What one frame shows when it is compared with those before and after it."""

    time: float
    sides: Vector
    arriving: Travel | None  # From the frame before, if the two could be aligned.
    leaving: Travel | None  # To the frame after.
    sightings: list[Sighting]
    is_unchanged: bool = False  # Whether the frame after it differs by no more than noise.


def joined(parts: Sequence[Motion]) -> Motion:
    """Returns the motion of an event that consists of these consecutive parts.

    The parts' clearest movers come first, then their second clearest, and so on.
    """
    cameras = {part.camera for part in parts}
    by_rank = itertools.zip_longest(*(part.movers for part in parts))
    movers = tuple(mover for rank in by_rank for mover in rank if mover)[:MOST_MOVERS]
    return Motion(cameras.pop() if len(cameras) == 1 else None, movers)
