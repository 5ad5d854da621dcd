"""The reader of the pipeline that gives each event its embeddings and its thumbnail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from capera_jax.catalogue.records import Pictures
from capera_jax.media.spans import Span, rounded
from capera_jax.media.stream import FrameRequest, FrameStream, requests
from capera_jax.media.video import clip_times
from capera_jax.pages.rendering import encoded
from capera_jax.pages.strips import thumbnail, thumbnail_request

if TYPE_CHECKING:
    from capera_jax.inference.embedder import Embedder

FRAME_SECONDS = 3.0  # An event has a frame embedded for each part of at most this length.


class PictureSample(NamedTuple):
    """An event's frames before they are embedded, and its thumbnail."""

    times: Float[np.ndarray, " frames"]
    frames: UInt8[np.ndarray, "frames size size 3"]
    thumbnail: bytes

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self.frames.nbytes


@dataclass(frozen=True, eq=False)
class PictureReader:
    """Embeds frames from all over each event, and makes a thumbnail of the middle one."""

    embedder: "Embedder"

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """How many events it wants in its first batch, and in each later one."""
        return self.embedder.batch_sizes

    def frames(self, video: FrameStream, span: Span) -> list[FrameRequest]:
        """Returns the frames that `sample` will ask for."""
        times = _times(span)
        embedded = requests(times, self.embedder.size, self.embedder.resample)
        return [*embedded, thumbnail_request(times[len(times) // 2])]

    def sample(self, video: FrameStream, span: Span) -> PictureSample:
        """Reads an event's frames, and encodes its thumbnail."""
        times = _times(span)
        frames = np.stack(list(video.frames(times, self.embedder.size, self.embedder.resample)))
        picture = encoded(thumbnail(video, times[len(times) // 2]), "webp", quality=60)
        return PictureSample(np.array(times), frames, picture)

    def analyse(self, samples: Sequence[PictureSample]) -> list[Pictures]:
        """Embeds the frames of all the samples, in batches that they share."""
        embeddings = self.embedder.frames(frame for one in samples for frame in one.frames)
        ends = np.cumsum([len(one.times) for one in samples])
        parts = zip(samples, np.split(embeddings, ends[:-1]), strict=True)
        return [Pictures(one.times, part, one.thumbnail) for one, part in parts]


def joined(parts: Sequence[Pictures]) -> Pictures:
    """Returns the pictures of an event that consists of these consecutive windows."""
    times, embeddings, thumbnails = zip(*parts, strict=True)
    return Pictures(np.concatenate(times), np.concatenate(embeddings), thumbnails[len(parts) // 2])


def _times(span: Span) -> list[float]:
    start, end = rounded(span)
    return clip_times(start, end, max(math.ceil((end - start) / FRAME_SECONDS), 1))
