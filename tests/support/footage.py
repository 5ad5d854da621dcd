"""Generated videos whose pixels say which frame they are and which way is up."""

import io
import os
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from capera_jax.errors import MediaError
from capera_jax.media.sampling import Sampling
from capera_jax.media.video import Video

os.environ.setdefault("SVT_LOG", "0")

BITS = 16
CORNER = (255, 0, 0)
FAST = {
    "libx264": {"preset": "veryfast", "crf": "16", "x264-params": "b-adapt=0:scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=1:frame-threads=1"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    # Its faster presets spoil every other frame at 10 bits.
    "libsvtav1": {"preset": "5", "crf": "2", "svtav1-params": "lp=1"},
}


def picture(number, width=64, height=64):
    """A 4 x 4 grid of bits below a strip whose left end is red."""
    cells = np.zeros((5, 4, 3), np.uint8)
    cells[0, 0] = CORNER
    cells[1:] = 255 * ((number >> np.arange(BITS)) & 1).reshape(4, 4, 1)
    return cells[np.arange(height) * 5 // height][:, np.arange(width) * 4 // width]


def cell_colours(frame):
    height, width, _ = frame.shape
    rows, columns = (np.arange(5) + 0.5) * height / 5, (np.arange(4) + 0.5) * width / 4
    return frame[rows.astype(int)][:, columns.astype(int)].astype(int)


def number_of(frame, colour=True):
    """Reads a picture back, and fails unless it is upright."""
    cells = cell_colours(frame)
    if colour:
        assert np.abs(cells[0, 0] - CORNER).max() < 60, f"top left is {cells[0, 0]}, not red"
    return int((cells[1:].mean(-1) > 128).ravel() @ (1 << np.arange(BITS)))


def encode(
    pictures,
    format="mp4",
    codec="libx264",
    pixels="yuv420p",
    rate=10,
    times=None,
    options=None,
    muxer=None,
    before=None,
    setup=None,
    edit=None,
):
    """A video file's bytes. `pictures` are arrays, or a count of numbered ones.

    `before(container)` may add other streams and return their packets, `setup(stream)` may set
    the video stream up further, and `edit(index, packet)` may spoil a packet.
    """
    pictures = [picture(n) for n in range(pictures)] if isinstance(pictures, int) else pictures
    file = io.BytesIO()
    with av.open(file, "w", format=format, container_options=muxer) as container:
        packets = before(container) if before else []
        options = FAST.get(codec, {}) | {"g": "12"} | (options or {})
        stream = container.add_stream(codec, rate, options)
        context = stream.codec_context
        context.height, context.width, _ = pictures[0].shape
        context.pix_fmt, context.thread_count = pixels, 1
        context.bit_rate = 0 if "crf" in options else 2_000_000
        tick = Fraction(1, 1000 if times else rate)
        context.time_base = tick
        if setup:
            setup(stream)
        own = []
        for index, array in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array))
            space = "ITU709" if context.colorspace == 1 else None
            frame = frame.reformat(format=pixels, dst_colorspace=space, threads=1)
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, tick
            own += stream.encode(frame)
        for index, packet in enumerate(own + stream.encode()):
            if edit:
                edit(index, packet)
            packets.append(packet)
        container.mux(packets)
    if codec == "libsvtav1" and sys.platform == "linux":
        # As root it makes its caller a real-time thread, which would starve all other tests.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return file.getvalue()


def clip(number, frames=3):
    """A tiny MP4 that shows one number throughout."""
    return encode([picture(number, 32, 40)] * frames, options={"preset": "ultrafast"})


def blanked(media, first, last):
    media = bytearray(media)
    with av.open(io.BytesIO(media)) as container:
        for packet in list(container.demux(video=0))[first:last]:
            media[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    return bytes(media)


def sample_frames(media, start, end, count, size, resample):
    """The frames that a model would see of a span."""
    with Video(media) as video:
        return Sampling(count, size, resample).clip(video, start, min(end, video.duration))


def assert_plays(media, count, rate=10, **options):
    """Every frame in turn, then jumps both ways, then past the end."""
    order = [*range(min(count, 15)), *(round(f * (count - 1)) for f in (0.9, 0.3, 0.65, 0, 1, 0.5))]
    with Video(media) as video:
        assert video.duration == pytest.approx(count / rate, abs=0.002)
        times = [*((n + 0.5) / rate for n in order), 1e6]
        shown = [number_of(frame, **options) for frame in video.frames(times, 40, "bicubic")]
        assert shown == [*order, count - 1]
        video.check()


def refusal(media):
    with pytest.raises(MediaError) as error, Video(media, name="flight.mp4") as video:
        video.check()
    assert str(error.value).startswith("flight.mp4: ") and "\n" not in str(error.value)
    return str(error.value)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
