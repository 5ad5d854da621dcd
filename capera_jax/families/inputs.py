"""Turns footage into an encoder's inputs, in training and captioning alike.

An encoder reads either a span as one *clip* of a fixed shape, or a whole video as *rows*.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from capera_jax.media.feature_files import TimedFeatures
from capera_jax.media.sampling import ClipFrames, Sampling, event_rows
from capera_jax.models.frozen import ONE_SHAPE, FrozenBackbone


@dataclass(frozen=True)
class VideoInputs:
    """Frames that are sampled from video, and passed through the backbone if that is frozen."""

    sampling: Sampling
    backbone: FrozenBackbone | None  # A backbone that is trained is a part of the encoder instead.
    blank_clip: np.ndarray  # Zeros in the shape of one clip's features, or else of its frames.
    per_frame: bool  # Whether each of a clip's tokens is made from one frame alone.

    def encode_clips(
        self, clips: Iterable[ClipFrames], per_device: Sequence[int] = ONE_SHAPE
    ) -> Iterator[np.ndarray]:
        """Yields each clip as the encoder takes it. `per_device` lists the sizes of a batch."""
        return self.backbone(clips, per_device) if self.backbone else iter(clips)

    def encode_rows(
        self, windows: Iterable[ClipFrames], per_device: Sequence[int] = ONE_SHAPE
    ) -> Iterator[Float[np.ndarray, " width"]]:
        """Yields one row for each window of a long video, which is the mean of its tokens."""
        return (tokens.mean(axis=0) for tokens in self.encode_clips(windows, per_device))


@dataclass(frozen=True)
class FeatureInputs:
    """Features that someone else computed. Their rows are equal slices of a video's time."""

    width: int
    frames: int  # The number of rows in a clip.
    fps: float
    stride: int
    per_frame = True

    @property
    def blank_clip(self) -> Float[np.ndarray, "frames width"]:
        """Zeros in the shape of one clip."""
        return np.zeros((self.frames, self.width), np.float32)

    def seconds(self, rows: int) -> float:
        """Returns how long so many rows last, for features that state no duration."""
        return rows * self.stride / self.fps

    def clip(
        self, features: TimedFeatures, start: float, end: float
    ) -> Float[np.ndarray, "frames width"]:
        """Returns the rows at the middles of equal parts of a span, as frames are sampled."""
        touched = event_rows(start, end, features.duration, len(features.rows))
        middles = (np.arange(self.frames) + 0.5) * len(touched) / self.frames
        return features.rows[touched.start + middles.astype(int)]


Inputs = VideoInputs | FeatureInputs
