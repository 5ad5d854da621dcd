"""One forward pass through a video, from which all of its readers take their frames.

Which frames stand for an event is known only once its end has been found, and the decoder is past
them by then. So the stream keeps two kinds of frame: those that it was told to `expect`, and in a
small video all the latest ones. Only for a frame of neither kind does a second decoder go back.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from capera_jax.errors import MediaError
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.key_frames import KeyFrame
from capera_jax.media.video import Frame, Video

HELD_BYTES = 512 << 20  # A video is small if the frames that a search looks back on fit in this.
EXPECTED_BYTES = 256 << 20  # The limit on resized frames that wait for their readers.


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
        self._holds_all, self._closed = False, False
        self._expected = Counter[FrameRequest]()  # How many more times each will be asked for.
        self._ahead, self._behind = deque[FrameRequest](), deque[FrameRequest]()
        self._ready: dict[FrameRequest, Frame] = {}
        self._ready_bytes = 0
        self.duration, self.sides = self._video.duration, self._video.sides
        self.state: dict[object, Any] = {}  # Readers keep here what they carry between events.

    def look_back(self, seconds: float) -> None:
        """Keeps every frame of the latest `seconds`, if the video is small enough."""
        self._holds_all = isinstance(self._video, Video) and self._video.hold(seconds, HELD_BYTES)

    def expect(self, wanted: Iterable[FrameRequest]) -> None:
        """Has these frames kept as the decoder passes them, in place of those expected before."""
        if not isinstance(self._video, Video):
            return
        self._expected = Counter(wanted)
        self._ready = {key: frame for key, frame in self._ready.items() if key in self._expected}
        self._ready_bytes = sum(frame.nbytes for frame in self._ready.values())
        self._ahead, self._behind = deque(), deque()
        for request in sorted(self._expected.keys() - self._ready.keys()):
            (self._behind if self._has_passed(request) else self._ahead).append(request)

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields the frame on screen at each time, in seconds, resized without a crop."""
        return map(self._frame, requests(times, size, resample))

    def key_frames(self) -> Iterator[KeyFrame]:
        """Yields the video's key frames without decoding them."""
        return self._video.key_frames() if isinstance(self._video, Video) else iter(())

    def peek(self, key: KeyFrame, size: int, resample: str) -> Frame | None:
        """Returns a key frame that lies just ahead, so that the frames before it can be skipped."""
        assert isinstance(self._video, Video)
        if self._holds_all:
            try:
                return self._frame(FrameRequest(key.time, size, resample))
            except (
                MediaError
            ):  # Damage on the way matters only to a reader that wants those frames.
                self._holds_all = self._video.hold(0, 0)
        return self._video.peek(key, size, resample)

    def close(self) -> None:
        """Closes the decoders. A thread that is still reading then gets a `MediaError`."""
        self._closed = True
        for video in (self._video, self._second):
            if isinstance(video, Video):
                video.close()

    def _has_passed(self, request: FrameRequest) -> bool:
        return isinstance(self._video, Video) and self._video.has_passed(request.time)

    def _frame(self, request: FrameRequest) -> Frame:
        if self._closed:
            raise MediaError("The video has been closed.")
        if request not in self._ready:
            on_the_way = self._behind if self._has_passed(request) else self._ahead
            while on_the_way and on_the_way[0].time <= request.time:
                self._keep(on_the_way.popleft())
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
        video = self._video
        if self._has_passed(request):
            video = self._second = self._second or self._open()
        [frame] = video.frames([request.time], request.size, request.resample)
        return frame
