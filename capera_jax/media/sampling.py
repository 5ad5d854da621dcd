"""Chooses the frames and feature rows that stand for a span, in training and captioning alike."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, UInt8

from capera_jax.media.blank import BlankTracker
from capera_jax.media.video import Video, clip_times

ClipFrames = UInt8[np.ndarray, "frames size size 3"]
FrameSource = Video | BlankTracker
WINDOWS_AT_ONCE = 32  # A long video is decoded in pieces of this many windows.


@dataclass(frozen=True)
class Sampling:
    """How many frames a model takes at a time, and how they are resized."""

    frames: int
    size: int
    resample: str
    fps: float = 30.0  # This and the stride place the windows of a long video.
    stride: int = 8

    def clip(self, video: FrameSource, start: float, end: float) -> ClipFrames:
        """Returns frames that are spread evenly over a span (Bashmal et al., 3.1)."""
        times = clip_times(start, end, self.frames)
        return np.stack(list(video.frames(times, self.size, self.resample)))

    def rows(self, duration: float) -> int:
        """Returns how many windows a long video has. Each becomes one row of features."""
        return max(math.ceil(duration * self.fps / self.stride), 1)

    def windows(
        self, video: FrameSource, rows: range
    ) -> UInt8[np.ndarray, "rows frames size size 3"]:
        """Returns consecutive frames, in one window every `stride` frames (Kim et al., Eq. 7)."""
        times, places = self.window_times(rows)
        return np.stack(list(video.frames(times, self.size, self.resample)))[places]

    def window_times(self, rows: range) -> tuple[list[float], Int[np.ndarray, "rows frames"]]:
        """Returns the times of these windows' frames, each once, and each frame's place in them."""
        numbers = np.array(rows)[:, None] * self.stride + np.arange(self.frames)
        wanted, places = np.unique(numbers, return_inverse=True)
        return ((wanted + 0.5) / self.fps).tolist(), places.reshape(numbers.shape)


def event_rows(start: float, end: float, duration: float, rows: int) -> range:
    """Returns the feature rows that an event touches, which are always at least one."""
    per_second = rows / duration if duration > 0 else 0
    first = min(math.floor(start * per_second + 1e-6), rows - 1)
    stop = min(math.ceil(end * per_second - 1e-6), rows)
    return range(first, max(stop, first + 1))


def split_range(rows: range, size: int) -> list[range]:
    """Cuts a range into consecutive ranges of at most `size`."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
