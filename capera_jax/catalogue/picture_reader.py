"""The reader of the pipeline that gives each event its embeddings, thumbnail and motion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from capera_jax.catalogue.records import CloseUp, Pictures
from capera_jax.inference.motion_reader import MOTION
from capera_jax.media.motion import records as motions
from capera_jax.media.motion.events import close_up
from capera_jax.media.spans import Span, rounded
from capera_jax.media.stream import FrameRequest, FrameStream, requests
from capera_jax.media.video import clip_times
from capera_jax.pages.rendering import encoded
from capera_jax.pages.strips import thumbnail, thumbnail_request

if TYPE_CHECKING:
    from capera_jax.inference.embedder import Embedder

FRAME_SECONDS = 3.0  # An event has a frame embedded for each part of at most this length.
MOST_CLOSE_UPS = 2  # So many of its clearest movers are embedded too, at a frame's cost each.


class PictureSample(NamedTuple):
    """An event's frames and then its close-ups, before they are embedded, and all else it has."""

    times: Float[np.ndarray, " frames"]
    frames: UInt8[np.ndarray, "pictures size size 3"]
    thumbnail: bytes
    motion: motions.Motion | None

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self.frames.nbytes


@dataclass(frozen=True, eq=False)
class PictureReader:
    """Embeds frames from all over each event and its movers up close, and makes a thumbnail.

    It measures the motion, so it must be the first reader of its job.
    """

    embedder: "Embedder"

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """How many events it wants in its first batch, and in each later one."""
        return self.embedder.batch_sizes

    def frames(self, video: FrameStream, span: Span) -> list[FrameRequest]:
        """Returns the frames that `sample` will ask for."""
        times = _times(span)
        embedded = requests(times, self.embedder.size, self.embedder.resample)
        return [*MOTION.frames(video, span), *embedded, thumbnail_request(times[len(times) // 2])]

    def sample(self, video: FrameStream, span: Span) -> PictureSample:
        """Measures an event's motion, reads its frames and close-ups, and encodes its thumbnail."""
        motion, times = MOTION.sample(video, span).motion, _times(span)
        size, resample = self.embedder.size, self.embedder.resample
        frames = list(video.frames(times, size, resample))
        picture = encoded(thumbnail(video, times[len(times) // 2]), "webp", quality=60)
        frames += [close_up(video, mover, size, resample) for mover in _shown_close(motion)]
        return PictureSample(np.array(times), np.stack(frames), picture, motion)

    def analyse(self, samples: Sequence[PictureSample]) -> list[Pictures]:
        """Embeds the frames of all the samples, in batches that they share."""
        embeddings = self.embedder.frames(frame for one in samples for frame in one.frames)
        ends = np.cumsum([len(one.frames) for one in samples])
        return list(map(_pictures, samples, np.split(embeddings, ends[:-1])))


def joined(parts: Sequence[Pictures]) -> Pictures:
    """Returns the pictures of an event that consists of these consecutive windows."""
    measured = [part.motion for part in parts if part.motion]
    return Pictures(
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.frames for part in parts]),
        parts[len(parts) // 2].thumbnail,
        [one for part in parts for one in part.close_ups],
        motions.joined(measured) if measured else None,
    )


def _shown_close(motion: motions.Motion | None) -> Sequence[motions.Mover]:
    return motion.movers[:MOST_CLOSE_UPS] if motion else ()


def _pictures(sample: PictureSample, embeddings: Float[np.ndarray, "pictures width"]) -> Pictures:
    whole, crops = np.split(embeddings, [len(sample.times)])
    close_ups = list(map(CloseUp, (mover.time for mover in _shown_close(sample.motion)), crops))
    return Pictures(sample.times, whole, sample.thumbnail, close_ups, sample.motion)


def _times(span: Span) -> list[float]:
    start, end = rounded(span)
    return clip_times(start, end, max(math.ceil((end - start) / FRAME_SECONDS), 1))
