"""Reads a video's key frames alone, which takes a fraction of the time that playing it does."""

import math
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from jaxtyping import UInt8

from capera_jax.media.containers import open_video

LEAST_GAP = 0.4  # Seconds. In some codecs every frame is a key frame.


class KeyFrame(NamedTuple):
    time: float
    pixels: UInt8[np.ndarray, "size size 3"]
    packet_size: int  # In bytes.
    sizes_before: list[int]  # Of each packet since the previous `KeyFrame`, in stored order.


def key_frames(
    file: BinaryIO, origin: float, to_pixels: Callable[[av.VideoFrame], np.ndarray]
) -> Iterator[KeyFrame]:
    """Yields key frames, timed from `origin`, which is in seconds on the file's own clock."""
    container, stream = open_video(file)
    tick, latest = float(stream.time_base or 0), -math.inf
    sizes: list[int] = []
    with container:
        for packet in container.demux(stream):
            time = math.nan if packet.pts is None else packet.pts * tick - origin
            is_wanted = packet.is_keyframe and time >= latest + LEAST_GAP
            if is_wanted and (frame := _decode_alone(stream, packet)):
                yield KeyFrame(time, to_pixels(frame), packet.size, sizes)
                latest, sizes = time, []
            else:
                sizes.append(packet.size)


def _decode_alone(stream: av.VideoStream, packet: av.Packet) -> av.VideoFrame | None:
    """Resets the decoder afterwards, or it would take the frames that are skipped for damage."""
    codec = stream.codec_context
    frames = [*codec.decode(packet), *codec.decode(None)]
    codec.flush_buffers()
    return frames[0] if frames and not frames[0].is_corrupt else None
