"""Pools the frame embeddings of moments, and packs embeddings with checksums for storage."""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.records import CloseUp, Pictures
from capera_jax.media.motion.records import Motion, Mover

Vector = Float[np.ndarray, " width"]
Vectors = Float[np.ndarray, "count width"]

PICTURE_COLUMNS = "moments.checksum, times, frames, thumbnail, close_ups, motion, moments.version"
CHECKED_COLUMNS = (
    "moments.checksum, times, frames, thumbnail, close_ups, motion, gists.checksum, gist"
)
TIME, VECTOR = np.dtype("<f8"), np.dtype("<f2")
CONTEXT_SECONDS = 15.0  # Frames this close to a moment count towards its pooled embedding.


def unit(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    """Scales each vector to a length of 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def pool(moments: Sequence[Pictures]) -> Iterator[Vector]:
    """Yields each moment's pooled embedding: half its own frames, and half all those near it."""
    all_times = np.concatenate([moment.times for moment in moments])
    all_frames = np.concatenate([moment.frames for moment in moments])
    for times, frames, *_ in moments:
        near = (times[0] - CONTEXT_SECONDS <= all_times) & (
            all_times <= times[-1] + CONTEXT_SECONDS
        )
        yield unit(unit(frames.mean(axis=0)) + unit(all_frames[near].mean(axis=0)))


def pack_pictures(pictures: Pictures) -> tuple[int, bytes, bytes, bytes, int, str, int]:
    """Returns the values of `PICTURE_COLUMNS`."""
    times, frames = pictures.with_close_ups()
    content = times.astype(TIME).tobytes(), frames.astype(VECTOR).tobytes(), pictures.thumbnail
    details = len(pictures.close_ups), json.dumps(pictures.motion)
    return _checksum(*content, *details), *content, *details, pictures.version


def unpack_pictures(
    checksum: int,
    times: bytes,
    frames: bytes,
    thumbnail: bytes,
    close_ups: int,
    motion: str,
    version: int,
) -> Pictures | None:
    """Reverses `pack_pictures`. It returns None if the checksum does not match."""
    if _checksum(times, frames, thumbnail, close_ups, motion) != checksum:
        return None
    seconds = np.frombuffer(times, TIME)
    vectors = np.frombuffer(frames, VECTOR).astype(np.float32).reshape(len(seconds), -1)
    whole = len(seconds) - close_ups
    crops = list(map(CloseUp, seconds[whole:], vectors[whole:]))
    return Pictures(
        seconds[:whole], vectors[:whole], thumbnail, crops, unpack_motion(motion), version
    )


def unpack_motion(text: str) -> Motion | None:
    """Returns stored motion, or None if none was measured or the text is damaged."""
    if text == "null":
        return None
    try:
        camera, movers = json.loads(text)
        return Motion(camera, tuple(Mover(time, tuple(box), way) for time, box, way in movers))
    except (TypeError, ValueError):
        return None


def _checksum(times: bytes, frames: bytes, thumbnail: bytes, close_ups: int, motion: str) -> int:
    return zlib.crc32(b"".join([times, frames, thumbnail, f"{close_ups} {motion}".encode()]))


def are_intact(stored: Sequence[Any]) -> bool:
    """Returns whether the values of `CHECKED_COLUMNS` match their checksums, without unpacking."""
    checksum, times, frames, thumbnail, close_ups, motion, pooled_checksum, pooled = stored
    return _checksum(times, frames, thumbnail, close_ups, motion) == checksum and (
        pooled is None or zlib.crc32(pooled) == pooled_checksum
    )


def pack_pooled(pooled: Vector, close_ups: Sequence[CloseUp]) -> tuple[int, bytes, int]:
    """Returns a checksum, the stored vectors by which a moment is shortlisted, and their count."""
    content = np.stack([pooled, *(one.embedding for one in close_ups)]).astype(VECTOR)
    return zlib.crc32(content.tobytes()), content.tobytes(), len(content)


def unpack_pooled(checksum: int, content: bytes, count: int) -> Vector | None:
    """Returns the pooled embedding, or None if the checksum does not match."""
    if zlib.crc32(content) != checksum:
        return None
    return np.frombuffer(content, VECTOR).reshape(count, -1)[0].astype(np.float32)
