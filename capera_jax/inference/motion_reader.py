"""The reader of the pipeline that gives each event its motion. It runs no model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capera_jax.media.motion.events import motion_of
from capera_jax.media.motion.records import Motion
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameRequest, FrameStream


class MotionSample(NamedTuple):
    """An event's motion, which is None for a photo."""

    motion: Motion | None
    nbytes: int = 0


class MotionReader:
    """Measures each event's motion while its file is read."""

    batch_sizes = (1, 1)

    def frames(self, video: FrameStream, span: Span) -> Iterable[FrameRequest]:
        """Returns no frames, since the scan reads its own as the decoder reaches them."""
        return ()

    def sample(self, video: FrameStream, span: Span) -> MotionSample:
        """Measures an event."""
        return MotionSample(motion_of(video, span) if video.duration else None)

    def analyse(self, samples: Sequence[MotionSample]) -> list[Motion | None]:
        """Returns what was measured."""
        return [sample.motion for sample in samples]


MOTION = MotionReader()
