"""One forward pass through a video, from which all of its readers take their frames.

Which frames stand for an event is known only once its end has been found, and the decoder is past
them by then. So the stream keeps the frames that it was told to `expect`, and the latest ones as
far as they fit in memory. Only for a frame of neither kind does a second decoder go back.
"""

import contextlib
import functools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.errors import MediaError
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.hardware import available_decoder
from capera_jax.media.key_frames import KeyFrame
from capera_jax.media.pictures import Frame, Render, T, as_square
from capera_jax.media.proxy_matching import matching_proxy
from capera_jax.media.video import Video

HELD_BYTES = 512 << 20  # A video is small if the frames that a search looks back on fit in this.
EXPECTED_BYTES = 256 << 20  # The limit on resized frames that wait for their readers.
# Frames between a search's samples are skipped only in a video of so many frames a second. With
# fewer, going back for a frame that was not foreseen would cost more than the skipping saves.
LEAST_SKIPPING_RATE = 20
COSTLY_PIXELS = 150_000_000  # A costly video has more in a second: 4K does, but not 1080p at 60.


class FrameRequest(NamedTuple):
    """A frame that a reader wants: the one on screen at a time, as a square of a size."""

    time: float
    size: int
    resample: str


def requests(times: Iterable[float], size: int, resample: str) -> list[FrameRequest]:
    """Returns a request for the frame at each time."""
    return [FrameRequest(time, size, resample) for time in times]


class FrameStream:
    """An open video. It has `frames` as a `Video` does, but shares the decoding among callers."""

    def __init__(self, open_video: Callable[[], Video | ArrayVideo]) -> None:
        self._open, self._video = open_video, open_video()
        self._second: Video | ArrayVideo | None = None
        self.holds_all, self._closed = False, False
        self._expected = Counter[FrameRequest]()  # How many more times each will be asked for.
        self._ahead, self._behind = deque[FrameRequest](), deque[FrameRequest]()
        self._ready: dict[FrameRequest, Frame] = {}
        self._ready_bytes = 0
        self._samples: Float[np.ndarray, " samples"] = np.zeros(0)
        self._proxy: FrameStream | None = None
        self.duration, self.sides = self._video.duration, self._video.sides
        self._rate = self._video.rate if isinstance(self._video, Video) else 0
        self.is_costly = math.prod(self.sides) * self._rate > COSTLY_PIXELS
        self.state: dict[object, Any] = {}  # Readers keep here what they carry between events.

    def use_hardware(self) -> None:
        """Has a costly video decoded by a device from now on, if there is one."""
        if isinstance(self._video, Video) and self.is_costly and (device := available_decoder()):
            self._video.decode_on(device)

    def open_proxy(self) -> "FrameStream | None":
        """Returns a stream of a costly video's proxy, which is closed along with this one."""
        if isinstance(self._video, Video) and self.is_costly:
            if path := matching_proxy(self._video):
                self._proxy = FrameStream(functools.partial(Video, path))
            self._refuse_if_closed()
        return self._proxy

    def will_read(self, samples: Float[np.ndarray, " samples"]) -> None:
        """Says at which times a search will `read`, so that other frames need not be decoded."""
        self._samples = samples
        self._plan()

    def look_back(self, seconds: float) -> None:
        """Keeps the frames that a search needs of the latest `seconds`, as far as they fit."""
        if isinstance(self._video, Video) and self.duration:
            rate = len(self._samples) / self.duration
            self.holds_all = self._video.hold(seconds, HELD_BYTES, rate)

    def expect(self, wanted: Iterable[FrameRequest]) -> None:
        """Has these frames kept as the decoder passes them, in place of those expected before."""
        if not isinstance(self._video, Video):
            return
        self._expected = Counter(wanted)
        self._ready = {key: frame for key, frame in self._ready.items() if key in self._expected}
        self._ready_bytes = sum(frame.nbytes for frame in self._ready.values())
        self._ahead, self._behind = deque(), deque()
        for request in sorted(self._expected.keys() - self._ready.keys()):
            (self._behind if self._has_passed(request.time) else self._ahead).append(request)
        self._plan()

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields the frame on screen at each time, in seconds, resized without a crop."""
        return map(self._frame, requests(times, size, resample))

    def read(self, time: float, render: Render[T]) -> T:
        """Returns what `render` makes of the frame on screen at a time."""
        self._keep_on_the_way(time)
        return self._decoder(time).read(time, render)

    def key_frames(self, start: float = 0) -> Iterator[KeyFrame]:
        """Yields the key frames from the one before `start`, without decoding them."""
        return self._video.key_frames(start) if isinstance(self._video, Video) else iter(())

    def peek(self, key: KeyFrame, render: Render[T]) -> T | None:
        """Renders a key frame that lies just ahead, so that the frames before it can be skipped."""
        assert isinstance(self._video, Video)
        if self.holds_all:
            try:
                return self.read(key.time, render)
            except MediaError:  # Damage on the way matters only to a reader of those frames.
                self.holds_all = self._video.hold(0, 0)
        return self._video.peek(key, render)

    def close(self) -> None:
        """Closes the decoders. A thread that is still reading then gets a `MediaError`."""
        self._closed = True
        for video in (self._video, self._second, self._proxy):
            if isinstance(video, Video | FrameStream):
                video.close()

    def _plan(self) -> None:
        may_skip = len(self._samples) and self._rate >= LEAST_SKIPPING_RATE
        if may_skip and isinstance(self._video, Video):
            self._video.plan(np.append(self._samples, [request.time for request in self._ahead]))

    def _has_passed(self, time: float) -> bool:
        return isinstance(self._video, Video) and self._video.has_passed(time)

    def _keep_on_the_way(self, time: float) -> None:
        on_the_way = self._behind if self._has_passed(time) else self._ahead
        while on_the_way and on_the_way[0].time <= time:
            self._keep(on_the_way.popleft())

    def _frame(self, request: FrameRequest) -> Frame:
        self._refuse_if_closed()
        if request not in self._ready:
            self._keep_on_the_way(request.time)
        frame = self._ready[request] if request in self._ready else self._decode(request)
        if request in self._expected:
            self._expected[request] -= 1
            if self._expected[request] <= 0 and request in self._ready:
                self._ready_bytes -= self._ready.pop(request).nbytes
        return frame

    def _keep(self, request: FrameRequest) -> None:
        if self._ready_bytes < EXPECTED_BYTES:
            with contextlib.suppress(MediaError):  # It is raised again if the frame is asked for.
                self._ready[request] = self._decode(request)
                self._ready_bytes += self._ready[request].nbytes

    def _decode(self, request: FrameRequest) -> Frame:
        render = as_square(request.size, request.resample)
        return self._decoder(request.time).read(request.time, render)

    def _decoder(self, time: float) -> Video | ArrayVideo:
        self._refuse_if_closed()
        if not self._has_passed(time):
            return self._video
        self._second = self._second or self._open()
        return self._second

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise MediaError("The video has been closed.")
