"""Finds a hardware decoder, and judges its frames by those of the CPU."""

import functools
import logging
import os

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from capera_jax.media.pictures import Scaler

VARIABLE, USUAL_DEVICE, NO_DEVICE = "CAPERA_HWACCEL", "cuda", "none"
COMPARED_SIZE = 512
log = logging.getLogger(__name__)


def available_decoder() -> HWAccel | None:
    """Returns the device that the environment names, or else NVIDIA's, if it can be opened."""
    name = os.environ.get(VARIABLE, "")
    return None if name == NO_DEVICE else _opened(name)


def look_same(first: av.VideoFrame, second: av.VideoFrame) -> bool:
    """Returns whether two frames give one picture. A device lays its pixels out differently."""
    one, other = (Scaler().square(frame, COMPARED_SIZE, "bilinear") for frame in (first, second))
    is_same_frame = (first.pts, first.width, first.height) == (
        second.pts,
        second.width,
        second.height,
    )
    return is_same_frame and bool(np.abs(one.astype(np.int16) - other).max() <= 1)


@functools.cache
def _opened(name: str) -> HWAccel | None:
    """Tries a device once in a process. Its absence gets a warning only if it was named."""
    try:
        decoder = HWAccel(name or USUAL_DEVICE)
        decoder.create(av.Codec("h264"))
    except (ValueError, NotImplementedError, av.FFmpegError) as error:
        if name:
            log.warning("%s=%s cannot be used, so the CPU decodes: %s", VARIABLE, name, error)
        return None
    return decoder
