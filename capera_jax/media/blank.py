"""Notices footage that shows nothing, of which a model would still say something."""

import bisect
from collections.abc import Iterable, Iterator

from PIL import Image, ImageStat

from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.video import Frame, Video

# In levels of 255. They leave room for a sensor's noise and tint, but not for one light at night.
_MOST_DEVIATION, _MOST_RANGE, _MOST_TINT = 3, 24, 16


def is_blank(frame: Frame) -> bool:
    """Whether it is one even black, grey or white."""
    bands = ImageStat.Stat(Image.fromarray(frame))
    return (
        max(bands.stddev) <= _MOST_DEVIATION
        and max(high - low for low, high in bands.extrema) <= _MOST_RANGE
        and max(bands.mean) - min(bands.mean) <= _MOST_TINT
    )


class Watched:
    """Footage that remembers which of the frames that were read from it are blank."""

    def __init__(self, video: Video | ArrayVideo) -> None:
        self._video, self.duration = video, video.duration
        self._seen: list[tuple[float, bool]] = []  # In order of time.

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        times = list(times)
        for time, frame in zip(times, self._video.frames(times, size, resample), strict=True):
            bisect.insort(self._seen, (time, is_blank(frame)))
            yield frame

    def was_blank(self, start: float, end: float) -> bool:
        """Whether all frames read of a span were, or for a span between two, the one before it."""
        first = bisect.bisect_left(self._seen, (start, False))
        stop = bisect.bisect_right(self._seen, (end, True))
        seen = self._seen[first:stop] or [self._seen[max(first - 1, 0)]]
        return all(blank for _, blank in seen)
