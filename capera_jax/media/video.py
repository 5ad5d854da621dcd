"""Frames from videos and photos, upright, in RGB and at the size that a model takes."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from jaxtyping import UInt8
from PIL import Image

from capera_jax.errors import MediaError, printable
from capera_jax.media.containers import Unreadable, check_whole
from capera_jax.media.frame_folders import FrameFolder
from capera_jax.media.hdr import is_hdr, to_sdr
from capera_jax.media.key_frames import KeyFrame, key_frames
from capera_jax.media.playback import Playback
from capera_jax.media.slides import Slides

Media = bytes | Path | FrameFolder
Frame = UInt8[np.ndarray, "size size 3"]

_DECODE_ALL_SECONDS = 30
_FAILURES = (Unreadable, av.FFmpegError, OSError)
_EXACT_COLOURS = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class _Orientation(NamedTuple):
    """What makes a stored frame upright, in this order."""

    transpose: bool = False
    mirror: bool = False  # Left to right.
    flip: bool = False  # Top to bottom.

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def upright(self, pixels: Frame) -> Frame:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        pixels = np.fliplr(pixels) if self.mirror else pixels
        return np.flipud(pixels) if self.flip else pixels


class Video:
    """An open video, for one thread at a time. A photo is a video of one frame and no duration."""

    duration: float
    sides: tuple[int, int]  # The width and height of its first frame, upright and as decoded.

    def __init__(self, media: Media, name: str | None = None, alone: bool = True) -> None:
        """A video that is read `alone` is decoded on all cores; one of many takes one core."""
        self.name = printable(name or ("the clip" if isinstance(media, bytes) else media))
        self._media, self._in_use, self._closed = media, threading.Lock(), False
        with self._reading(), contextlib.ExitStack() as stack:
            self._source = self._open_source(media, alone, stack)
            self.duration, first = self._source.duration, self._source.at(0)
            self.sides = first.width, first.height
            if isinstance(first, av.VideoFrame):
                self._orientation = _Orientation.of(first)
                self.sides = self.sides[::-1] if self._orientation.transpose else self.sides
            self._resources = stack.pop_all()

    def _open_source(
        self, media: Media, alone: bool, stack: contextlib.ExitStack
    ) -> Slides | Playback:
        if isinstance(media, FrameFolder):
            return Slides.of_folder(media)
        file = stack.enter_context(_open(media))
        check_whole(file)
        if slides := Slides.of_file(file, self.name):
            return slides
        return stack.enter_context(contextlib.closing(Playback(file, self.name, threaded=alone)))

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """The frame on screen at each time, in seconds from the first, resized without a crop."""
        resized, shown = self._resizer(size, resample), None
        for time in times:
            with self._reading():
                frame = self._source.at(time)
                if frame is not shown:
                    shown, pixels = frame, resized(frame)
            yield pixels.copy()

    def key_frames(self, size: int, resample: str) -> Iterator[KeyFrame]:
        """Yields the frames that are stored whole, for as long as they can be read.

        They have a decoder of their own, so `frames` keeps its place. Damage is for it to report.
        """
        origin = self._source.origin if isinstance(self._source, Playback) else None
        if origin is None or isinstance(self._media, FrameFolder):
            return
        resized = self._resizer(size, resample)
        with contextlib.suppress(*_FAILURES), _open(self._media) as file:
            yield from key_frames(file, origin, resized)

    def _resizer(self, size: int, resample: str) -> Callable[[Image.Image | av.VideoFrame], Frame]:
        scaler, how = VideoReformatter(), Interpolation[resample.upper()] | _EXACT_COLOURS

        def resized(frame: Image.Image | av.VideoFrame) -> Frame:
            if isinstance(frame, Image.Image):
                return resize(frame, size, resample)
            layout = "rgb48le" if is_hdr(frame) else "rgb24"
            rgb = scaler.reformat(frame, size, size, layout, interpolation=how, threads=1)
            pixels = to_sdr(rgb.to_ndarray(), frame) if is_hdr(frame) else rgb.to_ndarray()
            return self._orientation.upright(pixels)

        return resized

    def check(self, everywhere: bool = False) -> None:
        """Looks for damage: in every frame of a clip, and at a few places in a long video."""
        with self._reading():
            if everywhere or self.duration <= _DECODE_ALL_SECONDS:
                self._source.decode_all()
            else:
                for time in np.linspace(0, self.duration, 5):
                    self._source.at(time)

    def close(self) -> None:
        """Safe while another thread reads ahead: it waits for that thread's frame."""
        with self._in_use:
            self._closed = True
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Keeps `close` waiting, and puts the video's name to any failure."""
        try:
            with self._in_use:
                if self._closed:
                    raise Unreadable("it has been closed")
                yield
        except _FAILURES as error:
            cause = getattr(error, "strerror", None) or error
            raise MediaError(f"{self.name}: {cause}.") from None


def clip_times(start: float, end: float, count: int) -> list[float]:
    """The middles of `count` equal parts of a span."""
    return [start + (end - start) * (part + 0.5) / count for part in range(count)]


def resize(image: Image.Image, size: int, resample: str) -> Frame:
    return np.array(image.resize((size, size), Image.Resampling[resample.upper()]))


def _open(media: bytes | Path) -> BinaryIO:
    if isinstance(media, bytes):
        return io.BytesIO(media)
    path = Path(media)
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise Unreadable("not an ordinary file")
    return path.open("rb")
