"""Notices footage that shows nothing, of which a model would still say something."""

import bisect
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageStat

from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Frame

# In levels of 255. A sensor's noise differs from pixel to pixel, but evens out over a region.
_PIXEL_RANGE, _REGION_RANGE, _TINT = 24, 5, 16
_REGIONS = (8, 8)


def is_blank(frame: Frame) -> bool:
    """Whether it is one even black, grey or white, with not even a light or a dim shape."""
    image = Image.fromarray(frame)
    return (
        _range(image) <= _PIXEL_RANGE
        and _range(image.resize(_REGIONS, Image.Resampling.BOX)) <= _REGION_RANGE
        and bool(np.ptp(frame.mean(axis=(0, 1))) <= _TINT)
    )


def _range(image: Image.Image) -> int:
    return max(high - low for low, high in ImageStat.Stat(image).extrema)


class BlankTracker:
    """Footage that remembers which of the frames that were read from it are blank."""

    def __init__(self, video: FrameStream) -> None:
        self.video = video
        self._seen: list[tuple[float, bool]] = []  # In order of time.

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        times = list(times)
        for time, frame in zip(times, self.video.frames(times, size, resample), strict=True):
            bisect.insort(self._seen, (time, is_blank(frame)))
            yield frame

    def was_blank(self, start: float, end: float) -> bool:
        """Whether all frames read of a span were, or for a span between two, the one before it."""
        first = bisect.bisect_left(self._seen, (start, False))
        stop = bisect.bisect_right(self._seen, (end, True))
        seen = self._seen[first:stop] or [self._seen[max(first - 1, 0)]]
        return all(blank for _, blank in seen)
