"""Reads the sound of a span, in step with the picture, as samples of one rate and layout."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from jaxtyping import Float, UInt8

from capera_jax.errors import MediaError
from capera_jax.media.containers import UnreadableMedia, open_video
from capera_jax.media.spans import Span

Samples = Float[np.ndarray, "2 samples"]

RATE, LAYOUT, FORMAT = 48_000, "stereo", "fltp"
_MOST_CHANNELS = 8
_RUN_UP = 1.0  # Seconds. Decoding starts so early, since a frame of sound overlaps the one before.
_MOST_DRIFT = 0.03  # Seconds. Timestamps that are off by more tell of a gap or an overlap.


@contextlib.contextmanager
def open_sound(
    source: Path, span: Span, origin: float | None
) -> Iterator[Iterator[Samples] | None]:
    """Provides samples that last exactly the span, or None if the footage has no sound.

    `origin` is the first picture's timestamp. Without one, sound and picture start together.
    """
    with contextlib.ExitStack() as stack:
        try:
            container, _ = open_video(stack.enter_context(source.open("rb")))
        except (UnreadableMedia, OSError):  # It is an animated picture.
            yield None
            return
        stack.enter_context(container)
        # A phone's spatial sound has no decoder, and comes with an ordinary stream.
        streams = [s for s in container.streams.audio if s.codec_context and s.codec_context.rate]
        if not streams:
            yield None
            return
        stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
        frames = map(_mixable, _decoded(container, stream, span[0], origin))
        yield _naming(source, _trimmed(_placed(frames, origin), span))


def _naming(source: Path, pieces: Iterator[Samples]) -> Iterator[Samples]:
    """Turns a failure to read the pieces into an error that names the footage."""
    try:
        yield from pieces
    except (av.FFmpegError, OSError) as error:
        raise MediaError(f"{source}: its sound cannot be read ({error.strerror}).") from None


def _decoded(
    container: InputContainer, stream: av.AudioStream, start: float, origin: float | None
) -> Iterator[av.AudioFrame]:
    """Yields the frames from a little before `start`. Damaged ones are left out."""
    if origin is not None and start > _RUN_UP:
        with contextlib.suppress(av.FFmpegError):  # It is then read from its beginning.
            container.seek(round((origin + start - _RUN_UP) * av.time_base))
    for packet in container.demux(stream):
        with contextlib.suppress(av.FFmpegError):
            yield from stream.decode(packet)


def _mixable(frame: av.AudioFrame) -> av.AudioFrame:
    """Keeps the first channel of sound that FFmpeg cannot mix. In ambisonics it hears all round."""
    channels, depth = frame.layout.nb_channels, frame.format.bytes
    if channels <= _MOST_CHANNELS and not frame.layout.name.startswith("ambisonic"):
        return frame
    step = depth if frame.format.is_planar else depth * channels
    first = av.AudioFrame(frame.format, "mono", frame.samples)
    _bytes_of(first, depth)[:] = _bytes_of(frame, step)[:, :depth]
    first.rate, first.pts, first.time_base = frame.rate, frame.pts, frame.time_base
    return first


def _bytes_of(frame: Any, step: int) -> UInt8[np.ndarray, "samples step"]:
    """Returns a view of a frame's first plane, in which each instant takes `step` bytes."""
    return np.frombuffer(frame.planes[0], np.uint8, frame.samples * step).reshape(-1, step)


def _placed(frames: Iterator[av.AudioFrame], origin: float | None) -> Iterator[tuple[int, Samples]]:
    """Yields resampled pieces, each with the number of its first sample in the video."""
    expected, position = None, 0
    # A broadcast may change its channels, and a resampler takes only one kind of frame.
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler(FORMAT, LAYOUT, RATE)
        for frame in alike:
            if origin is not None and frame.time is not None:
                time = frame.time - origin
                if expected is None or abs(time - expected) > _MOST_DRIFT:
                    expected, position = time, round(time * RATE)
                expected += frame.samples / frame.rate
            frame.pts = None
            for resampled in resampler.resample(frame):
                yield position, resampled.to_ndarray()
                position += resampled.samples


def _trimmed(pieces: Iterator[tuple[int, Samples]], span: Span) -> Iterator[Samples]:
    """Yields the samples within a span, and silence wherever there are none."""
    done, end = (round(time * RATE) for time in span)
    for position, samples in itertools.chain(pieces, [(end, np.zeros((2, 0), np.float32))]):
        while (gap := min(position, end, done + RATE) - done) > 0:
            yield np.zeros((2, gap), np.float32)
            done += gap
        if done >= end:
            return
        if (kept := samples[:, done - position : end - position]).size:
            yield np.ascontiguousarray(kept)
            done += kept.shape[1]
