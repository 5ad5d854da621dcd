"""Brings a sensor's values, of any depth and range, to the 8 bits that a model takes."""

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

_TAILS = (0.5, 99.5)  # Percentiles, so that a few dead or hot pixels do not set the range.
_SAMPLED = 512  # Pixels on a side, for finding them.
_WIDE = 1 / 4  # Values that span this share of their type's range are a picture already.


def to_bytes(
    pixels: Shaped[np.ndarray, "height width bands"], shown: Bool[np.ndarray, "height width"]
) -> UInt8[np.ndarray, "height width bands"]:
    """Temperatures, or 12 bits stored in 16, fill so little of their range that they are stretched.

    Pixels that are not `shown` hold no measurement, and become black.
    """
    step = max(min(shown.shape) // _SAMPLED, 1)
    sample = pixels[::step, ::step][shown[::step, ::step]].astype(float)
    if not sample.size:
        return np.zeros(pixels.shape, np.uint8)
    low, high = _range(sample)
    full = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else None
    if full and (low == high or high - low >= _WIDE * full or full == 255):
        low, high = 0, full + 1
    elif pixels.shape[-1] == 3 and 0 < low < high / 2:
        low = 0  # Moving the black point would change the colours, for little more contrast.
    levels = pixels.astype(np.float32)
    levels[~shown] = low
    levels.clip(low, high, out=levels)
    levels -= low
    levels *= 256 / (high - low or 1)
    return levels.clip(0, 255, out=levels).astype(np.uint8)


def _range(values: Float[np.ndarray, "pixels bands"]) -> tuple[float, float]:
    """Without a mosaic's border or a sensor's dead rows: 0 or -10000, far below all the rest."""
    fill = values.min()
    rest = values[values > fill]
    if fill <= 0 and rest.size and rest.min() - fill > np.ptp(rest) > 0:
        values = rest
    low, high = np.percentile(values, _TAILS)
    return (low, high) if low < high else (values.min(), values.max())
