"""Notices footage that shows nothing, of which a model would still say something."""

import bisect
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageStat

from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Frame

# These limits are in levels of 255.
# A sensor's noise differs from pixel to pixel, but evens out over a region.
_PIXEL_RANGE, _REGION_RANGE, _TINT = 24, 5, 16
_REGIONS = (8, 8)


def is_blank(frame: Frame) -> bool:
    """Returns whether a frame is one even black, grey or white, without even a dim shape."""
    image = Image.fromarray(frame)
    return (
        _range(image) <= _PIXEL_RANGE
        and _range(image.resize(_REGIONS, Image.Resampling.BOX)) <= _REGION_RANGE
        and bool(np.ptp(frame.mean(axis=(0, 1))) <= _TINT)
    )


def _range(image: Image.Image) -> int:
    return max(high - low for low, high in ImageStat.Stat(image).extrema)


class BlankTracker:
    """Reads a video, and remembers which of the frames that it has read are blank."""

    def __init__(self, video: FrameStream) -> None:
        self.video = video
        self._seen: list[tuple[float, bool]] = []  # In order of time.

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields what the video's own `frames` yields."""
        times = list(times)
        for time, frame in zip(times, self.video.frames(times, size, resample), strict=True):
            bisect.insort(self._seen, (time, is_blank(frame)))
            yield frame

    def was_blank(self, start: float, end: float) -> bool:
        """Returns whether all frames read of a span were blank, or if none was, the one before."""
        first = bisect.bisect_left(self._seen, (start, False))
        stop = bisect.bisect_right(self._seen, (end, True))
        seen = self._seen[first:stop] or [self._seen[max(first - 1, 0)]]
        return all(blank for _, blank in seen)
