"""Tells from the pixels whether a picture is of a kind in which the models cannot see."""

import numpy as np
from jaxtyping import Float

from capera_jax.media.video import Frame

# Brightness and colour are in levels of 255.
DARK = 40  # A pixel below this shows little but noise.
LEAST_CONTRAST = 24  # A sensor's noise spans as many levels.
GREY = 3  # The channels of a grey pixel differ by this much after compression.
VIVID = 90  # They differ by less in aerial photos, and by over 150 in thermal palettes.
MOST = 0.9  # A camera's crosshair, scale and text may cover the other pixels.


def is_dark(frame: Frame) -> bool:
    """Returns whether nearly all of a frame is too dark to rule anything out."""
    return bool(np.quantile(_pixels(frame).max(axis=1), MOST) < DARK)


def is_unreadable(frame: Frame) -> bool:
    """Returns whether a frame is featureless, or has only greys, as most thermal pictures do."""
    return np.ptp(_pixels(frame), axis=0).max() <= LEAST_CONTRAST or _chroma(frame) <= GREY


def is_vivid(frame: Frame) -> bool:
    """Returns whether a frame's colours are strong enough to be those of a thermal palette."""
    return _chroma(frame) > VIVID


def _chroma(frame: Frame) -> float:
    """Returns the difference between the channels that most of the lit pixels stay within."""
    pixels = _pixels(frame)
    lit = pixels[pixels.max(axis=1) >= DARK]
    return float(np.quantile(np.ptp(lit, axis=1), MOST)) if len(lit) else 0.0


def _pixels(frame: Frame) -> Float[np.ndarray, "pixels 3"]:
    step = max(len(frame) // 128, 1)
    return frame[::step, ::step].reshape(-1, 3).astype(np.float32)
