"""A moment's embeddings: how they are pooled, and how they are stored and checked."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.records import Pictures

Vector = Float[np.ndarray, " width"]

TIME, VECTOR = np.dtype("<f8"), np.dtype("<f2")
AROUND = 15.0  # Seconds on either side of a moment that count towards its gist.


def unit(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def gists(moments: Sequence[Pictures]) -> Iterator[Vector]:
    """Yields a vector for each moment of a video: half its own frames, half those near it."""
    all_times = np.concatenate([moment.times for moment in moments])
    all_frames = np.concatenate([moment.frames for moment in moments])
    for times, frames, _ in moments:
        near = (times[0] - AROUND <= all_times) & (all_times <= times[-1] + AROUND)
        yield unit(unit(frames.mean(axis=0)) + unit(all_frames[near].mean(axis=0)))


def packed(pictures: Pictures) -> tuple[int, bytes, bytes, bytes]:
    """Returns a checksum, and then the times, the frames and the thumbnail as they are stored."""
    times, frames = pictures.times.astype(TIME).tobytes(), pictures.frames.astype(VECTOR).tobytes()
    return zlib.crc32(times + frames + pictures.thumbnail), times, frames, pictures.thumbnail


def unpacked(checksum: int, times: bytes, frames: bytes, thumbnail: bytes) -> Pictures | None:
    """Returns None if they are not as they were stored."""
    if zlib.crc32(times + frames + thumbnail) != checksum:
        return None
    seconds = np.frombuffer(times, TIME)
    vectors = np.frombuffer(frames, VECTOR).astype(np.float32).reshape(len(seconds), -1)
    return Pictures(seconds, vectors, thumbnail)


def packed_gist(gist: Vector) -> tuple[int, bytes]:
    content = gist.astype(VECTOR).tobytes()
    return zlib.crc32(content), content


def unpacked_gist(checksum: int, content: bytes) -> Vector | None:
    """Returns None if it is not as it was stored."""
    is_intact = zlib.crc32(content) == checksum
    return np.frombuffer(content, VECTOR).astype(np.float32) if is_intact else None
