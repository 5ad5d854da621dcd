"""Reads back clips and stills, and makes footage with sound."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.footage import number_of


def opened(media):
    return av.open(io.BytesIO(media) if isinstance(media, bytes) else str(media))


def frames_of(media):
    """The start, the length and the RGB pixels of each frame, read by PyAV alone."""
    with opened(media) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        decoder = container.streams.video[0].codec_context
        frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
        return [
            (
                float(p.pts * p.time_base),
                float(p.duration * p.time_base),
                f.to_ndarray(format="rgb24"),
            )
            for p, f in zip(packets, frames, strict=True)
        ]


def changes_in(media):
    """The time at which each numbered picture comes on, by its number."""
    return dict(sorted({number_of(pixels): t for t, _, pixels in frames_of(media)[::-1]}.items()))


def pixels_of(jpeg):
    return np.array(Image.open(io.BytesIO(jpeg)))


def beeping(at, seconds, codec="aac", rate=44_100, layout="mono", start=0.0, gap=(0, 0)):
    """For `encode(before=...)`: sound from `start`, with a short beep at each time."""

    def add(container):
        stream = container.add_stream(codec, rate, layout=layout)
        times = start + np.arange(round(seconds * rate)) / rate
        is_on = np.any([(time <= times) & (times < time + 0.1) for time in at], axis=0)
        wave = (0.5 * is_on * np.sin(2 * np.pi * 1000 * times)).astype(np.float32)
        packets = []
        for first in range(0, len(wave), 1024):
            piece = np.tile(wave[first : first + 1024], (stream.channels, 1))
            frame = av.AudioFrame.from_ndarray(piece, "fltp", layout)
            frame.rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = round(start * rate) + first
            packets += stream.encode(frame)
        packets += stream.encode()
        return [p for p in packets if not gap[0] < p.pts * p.time_base < gap[1]]

    return add


def beeps_in(media):
    """The times at which beeps begin, and the length of the sound."""
    with opened(media) as container:
        stream, frames = container.streams.audio[0], list(container.decode(audio=0))
        wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        loud = frames[0].time + np.flatnonzero(abs(wave) > 0.1) / stream.rate
        starts = loud[np.diff(loud, prepend=-1) > 0.05]
        return starts.tolist(), float(stream.duration * stream.time_base)
