"""Finds a camera's own proxy of a video, and makes sure that it shows the same footage."""

import contextlib
import logging
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.errors import MediaError, printable
from capera_jax.media import thumbnails
from capera_jax.media.pictures import Picture
from capera_jax.media.proxies import proxies_beside
from capera_jax.media.video import Video, clip_times

MOST_SECONDS_APART = 0.2  # Their lengths may differ by so much, which is one sample of the scan.
LEAST_SIDE = 640  # A proxy with a smaller longer side would lose small movers.
PLACES, MOST_DISTANCE = 3, 0.1  # Thumbnails are compared at so many key frames, and are this alike.
# The edges in squares of this size must correlate so well. They do not if the proxy is cropped or
# shifted by about a hundredth of the picture, which would put the movers' boxes in wrong places.
EDGES_SIZE, LEAST_CORRELATION = 64, 0.75
log = logging.getLogger(__name__)


class _Look(NamedTuple):
    descriptor: thumbnails.Descriptor
    edges: Float[np.ndarray, " edges"]  # They have a length of 1, or of 0 in a blank picture.


def matching_proxy(video: Video) -> Path | None:
    """Returns a proxy that has the video's length, proportions and pictures, if there is one."""
    for path in proxies_beside(video.path) if video.path else ():
        with contextlib.suppress(MediaError), Video(path) as proxy:
            times = clip_times(0, video.duration, PLACES)
            if _has_same_shape(video, proxy) and all(_shows_same(video, proxy, t) for t in times):
                return path
        log.info("%s does not match %s, so it is not used.", printable(path), video.name)
    return None


def _has_same_shape(video: Video, proxy: Video) -> bool:
    aspects = (width / height for width, height in (video.sides, proxy.sides))
    return (
        abs(video.duration - proxy.duration) <= MOST_SECONDS_APART
        and math.isclose(*aspects, rel_tol=0.02)
        and min(LEAST_SIDE, max(video.sides)) <= max(proxy.sides)
    )


def _shows_same(video: Video, proxy: Video, time: float) -> bool:
    """Compares the two at the video's key frame before a time, which is cheap to decode."""
    with contextlib.closing(video.key_frames(time)) as keys:
        if not (key := next(keys, None)) or not (original := video.peek(key, _look)):
            return False
    copy = proxy.read(key.time, _look)
    return (
        thumbnails.distance(original.descriptor, copy.descriptor) <= MOST_DISTANCE
        and float(original.edges @ copy.edges) >= LEAST_CORRELATION
    )


def _look(picture: Picture) -> _Look:
    thumbnail, square = (
        picture.scaler.square(picture.frame, size, thumbnails.RESAMPLE)
        for size in (thumbnails.SIZE, EDGES_SIZE)
    )
    edges = np.concatenate([np.diff(square.mean(axis=-1), axis=axis).ravel() for axis in (0, 1)])
    return _Look(thumbnails.describe(thumbnail), edges / max(float(np.linalg.norm(edges)), 1))
