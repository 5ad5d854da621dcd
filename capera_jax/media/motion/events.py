"""Gives readers what the scan saw of an event: its motion, its appearance, and close-ups."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.media import thumbnails
from capera_jax.media.motion.camera import camera_of
from capera_jax.media.motion.following import RankedMover, clearest_movers
from capera_jax.media.motion.records import Motion, Mover, Observation
from capera_jax.media.pictures import Frame, Picture, resize
from capera_jax.media.scan import RATE, count_samples, scan_of
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameStream

MOST_DESCRIPTORS = 600  # A longer event gives every n-th of them, so that memory use stays level.
MOST_LINKED = 1500  # For the same reason, movers are followed for so many frames at a time.
FROZEN = 3  # Noise and compression change a thumbnail's pixels by at most so many levels of 255.
CONTEXT = 2.5  # A close-up's side is this many times that of its subject.
# It also has at least this share of the picture's shorter side, and this many pixels.
LEAST_SHARE, LEAST_PIXELS = 1 / 6, 96


class _Summary(NamedTuple):
    span: Span
    motion: Motion
    is_unchanged: bool  # Whether it has several frames, each of which is like the next.
    times: Float[np.ndarray, " samples"]
    descriptors: Float[np.ndarray, "samples width"]


def motion_of(video: FrameStream, span: Span) -> Motion:
    """Returns how the camera travels in a span, and what moves over the ground."""
    return _summary(video, span).motion


def appearance_of(
    video: FrameStream, span: Span
) -> tuple[Float[np.ndarray, " samples"], Float[np.ndarray, "samples width"]]:
    """Returns evenly spaced times in a span, and the descriptors of their thumbnails.

    A photo has none, and a span of less than 0.2 seconds may have none.
    """
    summary = _summary(video, span)
    return summary.times, summary.descriptors


def is_frozen(video: FrameStream, span: Span) -> bool:
    """Returns whether no part of the picture changes in a span, even as slowly as smoke drifts."""
    summary = _summary(video, span)
    return summary.is_unchanged and thumbnails.greatest_change(summary.descriptors) <= FROZEN


def close_up(video: FrameStream, mover: Mover, size: int, resample: str) -> Frame:
    """Returns an undistorted square around a mover, from the frame at its full resolution."""

    def render(picture: Picture) -> Frame:
        sides = np.array(picture.scaler.sides(picture.frame))
        start, end = np.reshape(mover.box, (2, 2)) * sides
        wanted = max(CONTEXT * max(end - start), LEAST_SHARE * min(sides), LEAST_PIXELS)
        side = round(min(wanted, *sides))
        x, y = ((start + end - side) / 2).clip(0, sides - side).round().astype(int).tolist()
        crop = picture.scaler.crop(picture.frame, slice(y, y + side), slice(x, x + side))
        return resize(crop, size, resample)

    return video.read(mover.time, render)


def _summary(video: FrameStream, span: Span) -> _Summary:
    """Scans a span, unless it is the one that the previous reader asked about."""
    if (known := video.state.get(_Summary)) and known.span == span:
        return known
    stride = max(math.ceil(count_samples(span[1] - span[0]) / MOST_DESCRIPTORS), 1)
    times, descriptors, movers = [], [], list[RankedMover]()
    travels, pending = list[Observation](), list[Observation]()
    for number, sample in enumerate(scan_of(video).samples(span)):
        if number % stride == 0:
            times.append(sample.time)
            descriptors.append(sample.descriptor)
        # A frame that came on well before the span belongs to an earlier one.
        if sample.observation and sample.observation.time >= span[0] - 1 / RATE:
            travels.append(sample.observation._replace(sightings=[]))
            pending.append(sample.observation)
        if len(pending) == MOST_LINKED:
            movers, pending = clearest_movers(pending, movers), []
    movers = clearest_movers(pending, movers)
    motion = Motion(camera_of(travels), tuple(one.mover for one in movers))
    is_unchanged = len(travels) > 1 and all(one.is_unchanged for one in travels[:-1])
    looks = np.array(times), np.array(descriptors)
    video.state[_Summary] = _Summary(span, motion, is_unchanged, *looks)
    return video.state[_Summary]
