"""Encodes a span of footage as H.264: as a clip to send, or as a piece for a player to stream."""

import contextlib
import io
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, Interpolation

from capera_jax.errors import MediaError
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Place
from capera_jax.media.transcoding import sound
from capera_jax.media.transcoding.pixels import Converter, bare_frame, fitted
from capera_jax.media.transcoding.timing import timed_frames
from capera_jax.media.video import Video

_TICKS = 120_000  # In a second. A frame at any usual rate, 23.976 too, lasts a whole number.
_BT709_MATRIX = 1
_SOUND_BITS = 160_000  # In a second.


class _Quality(NamedTuple):
    most_sides: tuple[int, int]
    most_rate: int
    interpolation: Interpolation
    x264: Mapping[str, str]


# The limits on the bit rate keep a clip within level 4.2 of H.264, and a preview within level 4.
_CLIP = _Quality(
    (1920, 1080),
    60,
    Interpolation.BICUBIC,
    {"preset": "veryfast", "crf": "20", "maxrate": "25M", "bufsize": "50M"},
)
_PREVIEW = _Quality(
    (1280, 720),
    30,
    Interpolation.BILINEAR,
    {"preset": "ultrafast", "crf": "23", "maxrate": "15M", "bufsize": "20M", "g": "30"},
)


def write_clip(
    source: Path,
    target: Path,
    span: Span,
    place: Place | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Writes an MP4 of exactly the span's frames and sound, whose only tag is `place`, if given.

    Another thread may set `stop`, which ends it with a `CancelledError`. A failure leaves no file.
    """
    with Video(source) as video:
        span = _within(video, span)
        try:
            with (
                sound.open_sound(source, span, video.origin) as samples,
                av.open(str(target.absolute()), "w", "mp4", {"movflags": "faststart"}) as output,
            ):
                if place:
                    output.metadata["location"] = "{:+010.6f}{:+011.6f}/".format(*place)
                picture = _encode_picture(output, video, span, _CLIP)
                heard = _encode_sound(output, samples) if samples else iter(())
                sound_seconds = 0.0
                for seconds in picture:
                    if stop and stop.is_set():
                        raise CancelledError
                    while sound_seconds < seconds:
                        sound_seconds = next(heard, seconds)
                for _ in heard:
                    pass
        except BaseException:
            with contextlib.suppress(OSError):
                target.unlink()
            raise


def preview(source: Path, span: Span) -> bytes:
    """Returns a silent, fragmented MP4 of a span, for Media Source Extensions.

    Its times run from 0 to the span's length, so pieces of consecutive spans join with no gap.
    """
    file = io.BytesIO()
    options = {"movflags": "empty_moov+default_base_moof+frag_keyframe+skip_trailer"}
    with Video(source) as video:
        span = _within(video, span)
        with av.open(file, "w", "mp4", options | {"use_editlist": "0"}) as output:
            for _ in _encode_picture(output, video, span, _PREVIEW):
                pass
    return file.getvalue()


def _within(video: Video, span: Span) -> Span:
    """Returns the part of a span that the video has."""
    start, end = max(span[0], 0), min(span[1], video.duration)
    if not end - start >= 1 / _TICKS:
        length = f"it lasts {video.duration:g} s" if video.duration else "it is a photo"
        raise MediaError(f"{video.name}: {length}, so it has no clip of {span[0]:g}-{span[1]:g} s.")
    return start, end


def _encode_picture(
    output: OutputContainer, video: Video, span: Span, quality: _Quality
) -> Iterator[float]:
    """Adds the picture's stream, and returns steps that each write a frame and give its end."""
    rate = Fraction(min(max(video.rate, 1), quality.most_rate)).limit_denominator(1001)
    stream = output.add_stream("libx264", rate, dict(quality.x264))
    assert isinstance(stream, av.VideoStream)
    codec, sides = stream.codec_context, fitted(video.sides, quality.most_sides)
    codec.width, codec.height = sides
    codec.pix_fmt, codec.sample_aspect_ratio = "yuv420p", Fraction(1)
    codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
    codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    codec.time_base = stream.time_base = Fraction(1, _TICKS)
    codec.thread_type = "FRAME"
    codec.max_b_frames = 0  # With them, the muxer misstates the length if frames' lengths vary.
    lengths: dict[int | None, int] = {}  # The encoder does not pass on how long a frame lasts.

    def write(frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = lengths.pop(packet.pts)
            output.mux(packet)

    def steps() -> Iterator[float]:
        convert = Converter(sides, quality.interpolation)
        for shown, planes in timed_frames(video, span, quality.most_rate, convert):
            start, end = (round((time - span[0]) * _TICKS) for time in shown)
            frame = bare_frame(planes)
            frame.pts, frame.time_base, lengths[start] = start, Fraction(1, _TICKS), end - start
            write(frame)
            yield end / _TICKS
        write(None)

    return steps()


def _encode_sound(output: OutputContainer, pieces: Iterator[sound.Samples]) -> Iterator[float]:
    """Adds the sound's stream, and returns steps that each write a piece and give its end."""
    stream = output.add_stream("aac", sound.RATE, layout=sound.LAYOUT, bit_rate=_SOUND_BITS)

    def steps() -> Iterator[float]:
        written = 0
        for samples in pieces:
            frame = av.AudioFrame.from_ndarray(samples, sound.FORMAT, sound.LAYOUT)
            frame.pts, frame.time_base, frame.rate = written, Fraction(1, sound.RATE), sound.RATE
            output.mux(stream.encode(frame))
            written += frame.samples
            yield written / sound.RATE
        output.mux(stream.encode(None))

    return steps()
