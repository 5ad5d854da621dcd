"""Reads a video's key frames alone, which takes a fraction of the time that playing it does."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import av

from capera_jax.media.containers import open_video

LEAST_GAP = 0.4  # Seconds. In some codecs every frame is a key frame.


def key_frames(file: BinaryIO, origin: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """With their times after `origin`, which is in seconds on the file's own clock."""
    container, stream = open_video(file)
    codec, tick, latest = stream.codec_context, float(stream.time_base or 0), -math.inf
    with container:
        for packet in container.demux(stream):
            if not packet.is_keyframe or packet.pts is None:
                continue
            if (time := packet.pts * tick - origin) < latest + LEAST_GAP:
                continue
            # Each is decoded afresh, or the decoder would take the missing frames for damage.
            frames = [*codec.decode(packet), *codec.decode(None)]
            codec.flush_buffers()
            if frames and not frames[0].is_corrupt:
                latest = time
                yield time, frames[0]
