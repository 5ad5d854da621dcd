"""Says how far a photo is scaled down while it is decoded, so that it is never held whole."""

import math

LARGE_PIXELS = 64_000_000  # A larger photo is read piece by piece, where its format allows that.
FULL_SIZE_PIXELS = 256_000_000  # A larger photo is never held whole. This takes 1 GB.
_LEAST_SIDE = 1024  # This is twice what any model takes.
_MOST_PIXELS = 16_000_000  # The shorter side of a long panorama may fall below that.


def reduction(width: int, height: int, full_size: bool = False) -> int:
    """Returns the number by which both sides may be divided, or at `full_size` must be."""
    if full_size:
        return math.ceil(math.sqrt(width * height / FULL_SIZE_PIXELS))
    return max(min(width, height) // _LEAST_SIDE, math.isqrt(width * height // _MOST_PIXELS), 1)
