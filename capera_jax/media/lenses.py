"""Puts the frames of a 360 camera's two lenses into one picture, without stitching them."""

import math
from typing import Any

import av
import numpy as np
from jaxtyping import UInt8

from capera_jax.media.containers import UnreadableMedia

_COLOUR_TAGS = ("colorspace", "color_range", "color_trc", "color_primaries")


def join_lenses(first: av.VideoFrame, second: av.VideoFrame) -> av.VideoFrame:
    """Returns two fisheye circles side by side, or two wide strips, as GoPro's, one on the other.

    The frames are planar, as H.264 and HEVC always decode.
    """
    width, height, layout = first.width, first.height, first.format.name
    if (second.width, second.height, second.format.name) != (width, height, layout):
        raise UnreadableMedia("damaged: the frames of its two lenses differ in size or format")
    is_wide = width > height
    sides = (width, 2 * height) if is_wide else (2 * width, height)
    joined = av.VideoFrame(*sides, layout)
    depth = math.ceil(first.format.components[0].bits / 8)
    for whole, *halves in zip(joined.planes, first.planes, second.planes, strict=True):
        parts = [plane_rows(half, depth) for half in halves]
        np.concatenate(parts, axis=0 if is_wide else 1, out=plane_rows(whole, depth))
    for tag in _COLOUR_TAGS:
        setattr(joined, tag, getattr(first, tag))
    return joined


def plane_rows(plane: Any, depth: int = 1) -> UInt8[np.ndarray, "height bytes"]:
    """Returns a view of a plane that has `depth` bytes for each sample, without its padding."""
    padded = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)
    return padded[:, : plane.width * depth]
