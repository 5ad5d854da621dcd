"""Lists a video's key frames and the sizes of its packets, which needs no decoding."""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import av

from capera_jax.media.containers import open_video

LEAST_GAP = 0.4  # Key frames are listed at least this many seconds apart, since all may be keys.


class KeyFrame(NamedTuple):
    """A frame that is stored whole, and so can be decoded without its neighbours."""

    time: float
    packet: av.Packet
    sizes_before: list[int]  # The bytes in each packet since the previous one, in stored order.

    def decode(self) -> av.VideoFrame | None:
        """Decodes this frame alone, and returns None if it is damaged."""
        stream: Any = self.packet.stream
        try:
            frames = [*stream.codec_context.decode(self.packet), *stream.codec_context.decode(None)]
        except av.FFmpegError:
            frames = []
        stream.codec_context.flush_buffers()  # It would take the skipped frames for damage.
        return frames[0] if frames and not frames[0].is_corrupt else None


def key_frames(file: BinaryIO, origin: float, start: float = 0) -> Iterator[KeyFrame]:
    """Yields key frames from the one before `start`, timed from `origin` on the file's clock."""
    container, stream = open_video(file)
    tick, latest = float(stream.time_base or 0), -math.inf
    sizes: list[int] = []
    with container:
        if start and tick:
            container.seek(int((origin + start) / tick), stream=stream)
        for packet in container.demux(stream):
            time = math.nan if packet.pts is None else packet.pts * tick - origin
            if packet.is_keyframe and not packet.is_discard and time >= latest + LEAST_GAP:
                yield KeyFrame(time, packet, sizes)
                latest, sizes = time, []
            else:
                sizes.append(packet.size)
