"""Reads frames from videos and photos: upright, in RGB and at the size that a model takes."""

import contextlib
import io
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from jaxtyping import UInt8
from PIL import Image

from capera_jax.errors import MediaError, printable
from capera_jax.media.containers import UnreadableMedia, check_whole
from capera_jax.media.frame_folders import FrameFolder
from capera_jax.media.key_frames import KeyFrame, key_frames
from capera_jax.media.picture_sequences import PictureSequence
from capera_jax.media.playback import Playback
from capera_jax.media.tone_mapping import is_hdr, to_sdr

Media = bytes | Path | FrameFolder
Frame = UInt8[np.ndarray, "size size 3"]

_DECODE_ALL_SECONDS = 30
_FAILURES = (UnreadableMedia, av.FFmpegError, OSError)
_EXACT_COLOURS = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class _Orientation(NamedTuple):
    """These steps, in this order, make a stored frame upright."""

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


class _Resizer:
    """Makes upright RGB squares of one size. It resizes a frame once, however often it is asked."""

    def __init__(self, size: int, resample: str, orientation: _Orientation) -> None:
        self._size, self._resample, self._orientation = size, resample, orientation
        self._scaler = VideoReformatter()
        self._latest: tuple[Image.Image | av.VideoFrame, Frame] | None = None

    def __call__(self, frame: Image.Image | av.VideoFrame) -> Frame:
        if not self._latest or self._latest[0] is not frame:
            self._latest = frame, self._resize(frame)
        return self._latest[1].copy()

    def _resize(self, frame: Image.Image | av.VideoFrame) -> Frame:
        if isinstance(frame, Image.Image):
            return resize(frame, self._size, self._resample)
        size, layout = self._size, "rgb48le" if is_hdr(frame) else "rgb24"
        how = Interpolation[self._resample.upper()] | _EXACT_COLOURS
        rgb = self._scaler.reformat(frame, size, size, layout, interpolation=how, threads=1)
        pixels = to_sdr(rgb.to_ndarray(), frame) if is_hdr(frame) else rgb.to_ndarray()
        return self._orientation.upright(pixels)


class Video:
    """An open video, for one thread at a time. A photo is a video of one frame and no duration."""

    duration: float
    sides: tuple[int, int]  # The width and height of its first frame, upright and as decoded.

    def __init__(self, media: Media, name: str | None = None, alone: bool = True) -> None:
        """A video that is read `alone` is decoded on all cores; one of many takes one core."""
        self.name = printable(name or ("the clip" if isinstance(media, bytes) else media))
        self._media, self._in_use, self._closed = media, threading.Lock(), False
        self._resizers: dict[tuple[int, str], _Resizer] = {}
        self._orientation = _Orientation()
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
    ) -> PictureSequence | Playback:
        if isinstance(media, FrameFolder):
            return PictureSequence.of_folder(media)
        file = stack.enter_context(_open(media))
        check_whole(file)
        if slides := PictureSequence.of_file(file, self.name):
            return slides
        return stack.enter_context(contextlib.closing(Playback(file, self.name, threaded=alone)))

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields the frame on screen at each time, in seconds, resized without a crop."""
        for time in times:
            with self._reading():
                pixels = self._resizer(size, resample)(self._source.at(time))
            yield pixels

    def hold(self, seconds: float, most_bytes: int) -> bool:
        """Keeps every frame of the latest `seconds`, and returns True, if they fit in the bytes."""
        return isinstance(self._source, Playback) and self._source.hold(seconds, most_bytes)

    def has_passed(self, time: float) -> bool:
        """Returns whether the decoder would have to go back for the frame at this time."""
        return isinstance(self._source, Playback) and self._source.has_passed(time)

    def key_frames(self) -> Iterator[KeyFrame]:
        """Yields the key frames for as long as they can be listed. `frames` reports any damage."""
        origin = self._source.origin if isinstance(self._source, Playback) else None
        if origin is not None and not isinstance(self._media, FrameFolder):
            with contextlib.suppress(*_FAILURES), _open(self._media) as file:
                yield from key_frames(file, origin)

    def peek(self, key: KeyFrame, size: int, resample: str) -> Frame | None:
        """Returns a key frame, or None if it is damaged. `frames` keeps its place meanwhile."""
        with self._reading():
            frame = key.decode()
            return self._resizer(size, resample)(frame) if frame else None

    def _resizer(self, size: int, resample: str) -> _Resizer:
        if (size, resample) not in self._resizers:
            self._resizers[size, resample] = _Resizer(size, resample, self._orientation)
        return self._resizers[size, resample]

    def check(self, everywhere: bool = False) -> None:
        """Looks for damage: in every frame of a clip, and at a few places in a long video."""
        with self._reading():
            if everywhere or self.duration <= _DECODE_ALL_SECONDS:
                self._source.decode_all()
            else:
                for time in np.linspace(0, self.duration, 5):
                    self._source.at(time)

    def close(self) -> None:
        """Closes the file. If another thread is reading a frame, it waits for that frame."""
        with self._in_use:
            self._closed = True
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Keeps `close` waiting, and turns any failure into an error that names the video."""
        try:
            with self._in_use:
                if self._closed:
                    raise UnreadableMedia("it has been closed")
                yield
        except _FAILURES as error:
            cause = getattr(error, "strerror", None) or error
            raise MediaError(f"{self.name}: {cause}.") from None


def clip_times(start: float, end: float, count: int) -> list[float]:
    """Returns the middles of `count` equal parts of a span."""
    return [start + (end - start) * (part + 0.5) / count for part in range(count)]


def resize(image: Image.Image, size: int, resample: str) -> Frame:
    """Returns a picture as a square of this size, squeezed and not cropped."""
    return np.array(image.resize((size, size), Image.Resampling[resample.upper()]))


def _open(media: bytes | Path) -> BinaryIO:
    if isinstance(media, bytes):
        return io.BytesIO(media)
    path = Path(media)
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise UnreadableMedia("not an ordinary file")
    return path.open("rb")
