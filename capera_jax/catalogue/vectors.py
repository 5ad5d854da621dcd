"""Pools the frame embeddings of moments, and packs embeddings with checksums for storage."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.records import Pictures

Vector = Float[np.ndarray, " width"]

TIME, VECTOR = np.dtype("<f8"), np.dtype("<f2")
CONTEXT_SECONDS = 15.0  # Frames this close to a moment count towards its pooled embedding.


def unit(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    """Scales each vector to a length of 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def pool(moments: Sequence[Pictures]) -> Iterator[Vector]:
    """Yields each moment's pooled embedding: half its own frames, and half all those near it."""
    all_times = np.concatenate([moment.times for moment in moments])
    all_frames = np.concatenate([moment.frames for moment in moments])
    for times, frames, _ in moments:
        near = (times[0] - CONTEXT_SECONDS <= all_times) & (
            all_times <= times[-1] + CONTEXT_SECONDS
        )
        yield unit(unit(frames.mean(axis=0)) + unit(all_frames[near].mean(axis=0)))


def pack_pictures(pictures: Pictures) -> tuple[int, bytes, bytes, bytes]:
    """Returns a checksum, and then the times, the frames and the thumbnail as they are stored."""
    times, frames = pictures.times.astype(TIME).tobytes(), pictures.frames.astype(VECTOR).tobytes()
    return zlib.crc32(times + frames + pictures.thumbnail), times, frames, pictures.thumbnail


def unpack_pictures(
    checksum: int, times: bytes, frames: bytes, thumbnail: bytes
) -> Pictures | None:
    """Reverses `pack_pictures`. It returns None if the checksum does not match."""
    if zlib.crc32(times + frames + thumbnail) != checksum:
        return None
    seconds = np.frombuffer(times, TIME)
    vectors = np.frombuffer(frames, VECTOR).astype(np.float32).reshape(len(seconds), -1)
    return Pictures(seconds, vectors, thumbnail)


def pack_pooled(pooled: Vector) -> tuple[int, bytes]:
    """Returns a checksum, and the pooled embedding as it is stored."""
    content = pooled.astype(VECTOR).tobytes()
    return zlib.crc32(content), content


def unpack_pooled(checksum: int, content: bytes) -> Vector | None:
    """Reverses `pack_pooled`. It returns None if the checksum does not match."""
    is_intact = zlib.crc32(content) == checksum
    return np.frombuffer(content, VECTOR).astype(np.float32) if is_intact else None
