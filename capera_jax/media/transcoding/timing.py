"""Chooses the frames of a span that a clip shows, and how long it shows each."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from capera_jax.media.pictures import Render, T
from capera_jax.media.spans import Span
from capera_jax.media.video import Video

_ROUNDING = 1e-3  # Spans are stored to the millisecond, so one may reach into the next frame.
_JITTER = 0.25  # A frame may come early by this share of a frame, as those of phones do.
_RATE_ERROR = 0.05  # Times in milliseconds make 60 frames a second look like up to 62.5.
_LONGEST_FRAME = 0.25  # Seconds. A longer frame is repeated, since players stall on sparse video.


def timed_frames(
    video: Video, span: Span, most_rate: float, render: Render[T]
) -> Iterator[tuple[Span, T]]:
    """Yields rendered frames with their spans, which fill `span` from its start to its end.

    Frames keep their own times, and are left out only where they come faster than `most_rate`.
    """
    time, end = span
    stride = max(math.ceil(video.rate / most_rate - _RATE_ERROR), 1)  # Every so many are kept.
    step = stride / video.rate if stride > 1 else 1 / most_rate
    due = -math.inf  # At the highest rate, the next frame would come at this time.
    while time < end:
        frame = video.read(time, render)
        due = max(due, video.read(time, lambda picture: picture.time)) + step
        following = _next_time(video, time, due, step, _JITTER * step / stride)
        if not time < following < min(end, video.duration) - _ROUNDING:
            following = end
        repeats = math.ceil((following - time) / _LONGEST_FRAME)
        for part in itertools.pairwise(np.linspace(time, following, repeats + 1).tolist()):
            yield part, frame
        time = following


def _next_time(video: Video, time: float, due: float, step: float, jitter: float) -> float:
    """Returns when the frame of a time is replaced, which is not much before the next is due."""
    own_end, earliest = video.end_of(time), due - jitter
    if own_end >= earliest:
        return own_end
    # A frame that came too early is shown late if it stays, as one does before a pause.
    skipped_end = video.end_of(earliest)
    return skipped_end if skipped_end < due + step else due
