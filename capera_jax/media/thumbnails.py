"""Describes a frame by its thumbnail, so that frames can be compared with no model."""

import numpy as np
from jaxtyping import Float

from capera_jax.media.pictures import Frame

Descriptor = Float[np.ndarray, " width"]  # It holds a thumbnail's colours, and then its layout.

RESAMPLE = "bilinear"
SIZE = 16  # The pixels on a thumbnail's side.
LEVELS = 6  # The colour histogram has this many levels for each channel.
COLOURS = LEVELS**3
LAYOUT_WEIGHT = 3.0  # With it, two unrelated scenes differ about as much in layout as in colours.
_LEVELS = np.arange(LEVELS, dtype=float)


def describe(frame: Frame) -> Descriptor:
    """Returns the roots of the colours' shares, which a pan leaves alone, and then the pixels."""
    pixels = frame.reshape(-1, 3) / 255
    # Each pixel is shared between the nearest levels, so that a change of exposure is gradual.
    red, green, blue = np.maximum(1 - abs(pixels.T[..., None] * (LEVELS - 1) - _LEVELS), 0)
    shares = (red.T @ (green[:, :, None] * blue[:, None]).reshape(len(pixels), -1)).ravel()
    shares /= len(pixels)
    return np.concatenate([np.sqrt(shares), pixels.ravel() * LAYOUT_WEIGHT / pixels.size**0.5])


def distance(first: Descriptor, last: Descriptor) -> float:
    """Returns the distance in colours or in layout, whichever is greater."""
    return max(float(np.linalg.norm(part)) for part in np.split(last - first, [COLOURS]))


def greatest_change(descriptors: Float[np.ndarray, "samples width"]) -> int:
    """Returns the widest range that any pixel has among these thumbnails, in levels of 255."""
    layouts = descriptors[:, COLOURS:]
    return round(np.ptp(layouts, axis=0).max() * 255 * layouts.shape[1] ** 0.5 / LAYOUT_WEIGHT)
