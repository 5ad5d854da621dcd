"""Draws a vehicle seen from above, and encodes the frames as an MP4."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import av
import numpy as np
from jaxtyping import UInt8

VERSION = 1  # Raise it when a shot is drawn differently, or caches would keep the old videos.
SIZE, RATE = 64, 8  # In pixels a side, and in frames a second.
SPEED = 32  # In pixels a second.
WAVELENGTH, RELIEF = 32, 40  # The ground's light and shade, in pixels and in grey levels.
WANDER = 6  # How many pixels the vehicle may lie off the centre.

COLOURS = {
    "red": (230, 30, 30),
    "blue": (30, 70, 240),
    "yellow": (250, 235, 20),
    "white": (250, 250, 250),
}
GROUNDS = {"sand": (150, 135, 110), "grass": (110, 140, 105), "road": (118, 118, 130)}
DIRECTIONS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}
# Which points, at distances x and y from the centre, are inside. A quarter turn changes none of
# the shapes, so none has a front.
SHAPES = {
    "car": lambda x, y: np.maximum(x, y) < 1,
    "drone": lambda x, y: (np.maximum(x, y) < 1) & (np.minimum(x, y) < 0.25),
}


@dataclass(frozen=True)
class Shot:
    """One vehicle that moves in a straight line over one kind of ground."""

    colour: str
    kind: str
    ground: str
    direction: str
    x: float  # Where the camera is over the ground, halfway through the shot.
    y: float
    radius: float
    seconds: int
    seed: int  # It decides the vehicle's place in the frame.


def draw(shot: Shot) -> UInt8[np.ndarray, "frames size size 3"]:
    """Draws a shot. The camera follows the vehicle, so only the ground shows the direction."""
    rng, pixels = np.random.default_rng(shot.seed), np.arange(SIZE) + 0.5
    times = np.arange(shot.seconds * RATE) / RATE - shot.seconds / 2

    def relief(middle: float, heading: int) -> np.ndarray:
        places = middle + heading * SPEED * times[:, None] + pixels
        return RELIEF * np.cos(2 * np.pi * places / WAVELENGTH)

    east, south = DIRECTIONS[shot.direction]
    light = relief(shot.x, east)[:, None] + relief(shot.y, south)[..., None]
    frames = (light[..., None] + GROUNDS[shot.ground]).astype(np.uint8)
    x, y = np.abs(pixels - SIZE / 2 - rng.uniform(-WANDER, WANDER, (2, 1))) / shot.radius
    frames[:, SHAPES[shot.kind](x, y[:, None])] = COLOURS[shot.colour]
    return frames


def render(shots: Sequence[Shot]) -> bytes:
    """Returns an MP4 of key frames alone, since a predicted frame would betray the motion."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        options = {"preset": "ultrafast", "qp": "20", "g": "1", "threads": "1"}
        stream = container.add_stream("libx264", RATE, options)
        stream.codec_context.width = stream.codec_context.height = SIZE
        converter = av.video.reformatter.VideoReformatter()
        for shot in shots:
            for pixels in draw(shot):
                frame = av.VideoFrame.from_ndarray(pixels)
                container.mux(stream.encode(converter.reformat(frame, format="yuv420p", threads=1)))
        container.mux(stream.encode())
    return file.getvalue()
