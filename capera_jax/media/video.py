"""Reads frames from videos and photos: upright, in RGB and at the size that a model takes."""

import contextlib
import io
import threading
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from jaxtyping import Float

from capera_jax.errors import MediaError, printable
from capera_jax.media.containers import UnreadableMedia, check_whole
from capera_jax.media.frame_folders import FrameFolder
from capera_jax.media.key_frames import KeyFrame, key_frames
from capera_jax.media.lenses import join_lenses
from capera_jax.media.picture_sequences import PictureSequence
from capera_jax.media.pictures import (
    Decoded,
    Frame,
    Orientation,
    Picture,
    Render,
    Scaler,
    T,
    as_square,
)
from capera_jax.media.playback import FAILURES, Playback

Media = bytes | Path | FrameFolder

_DECODE_ALL_SECONDS = 30


class Video:
    """An open video, for one thread at a time. A photo is a video of one frame and no duration."""

    duration: float
    sides: tuple[int, int]  # The width and height of its first frame, as a player shows it.

    def __init__(
        self, media: Media, name: str | None = None, alone: bool = True, full_size: bool = False
    ) -> None:
        """A video that is read `alone` is decoded on all cores; one of many takes one core.

        A photo is scaled down to what models need as it is decoded, unless it is read `full_size`.
        """
        self.name = printable(name or ("the clip" if isinstance(media, bytes) else media))
        self._media, self._in_use, self._closed = media, threading.Lock(), False
        self.path = media if isinstance(media, Path) else None
        self._second_lens: Playback | None = None
        with self._reading(), contextlib.ExitStack() as stack:
            self._source = self._open_source(media, alone, full_size, stack)
            self.duration, first = self._source.duration, self._source.at(0)
            self._scaler = Scaler()
            if isinstance(self._source, Playback) and isinstance(first, av.VideoFrame):
                self._scaler = Scaler(Orientation.of(first), self._source.pixel_aspect)
            self.sides = self._scaler.sides(self._whole_scene(first, 0))
            self._resources = stack.pop_all()

    def _open_source(
        self, media: Media, alone: bool, full_size: bool, stack: contextlib.ExitStack
    ) -> PictureSequence | Playback:
        if isinstance(media, FrameFolder):
            return PictureSequence.of_folder(media)
        file = stack.enter_context(_open(media))
        check_whole(file)
        if slides := PictureSequence.of_file(file, self.name, full_size):
            return slides
        playback = stack.enter_context(contextlib.closing(Playback(file, self.name, alone)))
        if playback.lens_count == 2:
            self._second_lens = Playback(stack.enter_context(_open(media)), self.name, alone, 1)
            stack.callback(self._second_lens.close)
        return playback

    @property
    def rate(self) -> float:
        """The usual number of frames a second, which is 0 for a photo."""
        return self._source.rate

    @property
    def origin(self) -> float | None:
        """The first frame's timestamp on the file's clock, if that clock can be trusted."""
        return self._source.origin if isinstance(self._source, Playback) else None

    def end_of(self, time: float) -> float:
        """Returns when the frame that is on screen at a time gives way to the next."""
        with self._reading():
            return self._source.end_of(time)

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields the frame on screen at each time, in seconds, resized without a crop."""
        return (self.read(time, as_square(size, resample)) for time in times)

    def read(self, time: float, render: Render[T]) -> T:
        """Returns what `render` makes of the frame that is on screen at a time."""
        with self._reading():
            frame = self._whole_scene(self._source.at(time), time)
            return render(Picture(self._source.start_of(time), frame, self._scaler))

    def hold(self, seconds: float, most_bytes: int, asked_rate: float = 0) -> bool:
        """Keeps every frame of the latest `seconds`, and returns True, if they fit in the bytes.

        Otherwise it keeps those that are asked for, `asked_rate` a second, if most of them fit.
        """
        source = self._source
        return isinstance(source, Playback) and source.hold(seconds, most_bytes, asked_rate)

    def plan(self, times: Float[np.ndarray, " times"]) -> None:
        """Says which times will be asked for. Any other may then be had only by going back."""
        if isinstance(self._source, Playback):
            self._source.plan(times)

    def decode_on(self, hardware: HWAccel) -> None:
        """Goes on with a hardware decoder, unless the frames of two lenses have to be joined."""
        with self._reading():
            if isinstance(self._source, Playback) and not self._second_lens:
                self._source.decode_on(hardware)

    def has_passed(self, time: float) -> bool:
        """Returns whether the decoder would have to go back for the frame at this time."""
        return isinstance(self._source, Playback) and self._source.has_passed(time)

    def key_frames(self, start: float = 0) -> Generator[KeyFrame, None, None]:
        """Yields the key frames around `start` and after it. Only `frames` reports damage."""
        if (origin := self.origin) is not None and not isinstance(self._media, FrameFolder):
            with contextlib.suppress(*FAILURES), _open(self._media) as file:
                yield from key_frames(file, origin, start)

    def peek(self, key: KeyFrame, render: Render[T]) -> T | None:
        """Renders a key frame, or returns None if it is damaged. `frames` keeps its place."""
        with self._reading():
            if not (frame := key.decode()):
                return None
            try:
                scene = self._whole_scene(frame, key.time)
            except FAILURES:
                return None
            return render(Picture(key.time, scene, self._scaler))

    def check(self, everywhere: bool = False) -> None:
        """Looks for damage: in every frame of a clip, and at a few places in a long video."""
        with self._reading():
            for source in filter(None, (self._source, self._second_lens)):
                if everywhere or self.duration <= _DECODE_ALL_SECONDS:
                    source.decode_all()
                else:
                    for time in np.linspace(0, self.duration, 5):
                        source.at(time)

    def close(self) -> None:
        """Closes the file. If another thread is reading a frame, it waits for that frame."""
        with self._in_use:
            self._closed = True
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _whole_scene(self, frame: Decoded, time: float) -> Decoded:
        """Adds what a 360 camera's second lens sees at the time of a frame of its first."""
        if self._second_lens and isinstance(frame, av.VideoFrame):
            return join_lenses(frame, self._second_lens.at(time))
        return frame

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Keeps `close` waiting, and turns any failure into an error that names the video."""
        try:
            with self._in_use:
                if self._closed:
                    raise UnreadableMedia("it has been closed")
                yield
        except FAILURES as error:
            cause = getattr(error, "strerror", None) or error
            raise MediaError(f"{self.name}: {cause}.") from None


def clip_times(start: float, end: float, count: int) -> list[float]:
    """Returns the middles of `count` equal parts of a span."""
    return [start + (end - start) * (part + 0.5) / count for part in range(count)]


def _open(media: bytes | Path) -> BinaryIO:
    if isinstance(media, bytes):
        return io.BytesIO(media)
    path = Path(media)
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise UnreadableMedia("not an ordinary file")
    return path.open("rb")
