"""One pass over a video at five samples a second, for the shot search and for motion alike.

It advances only as far as it is asked to, and remembers its latest samples. So an event's motion is
there when the search has found its end, and with windows or listed segments the readers drive it.
"""

import bisect
import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capera_jax.errors import MediaError, defer_media_error
from capera_jax.media import thumbnails
from capera_jax.media.key_frames import KeyFrame
from capera_jax.media.motion.records import Observation, View
from capera_jax.media.packet_sizes import may_hold_cut
from capera_jax.media.pictures import Picture
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameStream
from capera_jax.media.thumbnails import Descriptor

RATE = 5  # The samples in a second.
VIEW_SIDE = 640  # Motion is measured at this many pixels, where a cyclist far below has about ten.
SHORTEST_SHOT = 2 / RATE  # In seconds. A single thumbnail that stands out is taken for a flash.
# The frames between two key frames may be skipped only if those are this alike and this close.
STEADY_DISTANCE, STEADY_SECONDS = 0.2, 2.1
# A shorter window or listed segment is decoded throughout. It has too few key frames to show its
# motion, and its readers want frames from between most of them anyway.
SHORTEST_SKIPPED = 10.0
LOOK_BACK = 60.0  # The seconds that are remembered, unless the shot search needs another number.


class Sample(NamedTuple):
    """What the video looks like at a time, and how it moves, if a new frame was decoded there."""

    time: float
    descriptor: Descriptor
    observation: Observation | None


class _Decoded(NamedTuple):
    descriptor: Descriptor
    view: View


class _Times(NamedTuple):
    """The samples lie in the middles of `total` equal parts of the video."""

    duration: float
    total: int

    def of(self, number: int) -> float:
        return self.duration * (number + 0.5) / self.total

    def first_from(self, time: float) -> int:
        return bisect.bisect_left(range(self.total), time, key=self.of)

    def onward(self, first: int) -> Iterator[float]:
        return map(self.of, range(first, self.total))


def count_samples(duration: float) -> int:
    """Returns how many samples a video of this length has."""
    return math.ceil(duration * RATE)


def scan_of(video: FrameStream, searched_seconds: float | None = None) -> "Scan":
    """Returns the video's one scan. The shot search says how many seconds it holds at a time."""
    if Scan not in video.state:
        video.state[Scan] = Scan(video, searched_seconds)
    return video.state[Scan]


class Scan:
    """A position in a video, and the samples before it."""

    def __init__(self, video: FrameStream, searched_seconds: float | None) -> None:
        self._look_back, self._is_searched = searched_seconds or LOOK_BACK, bool(searched_seconds)
        self._original, self._times = video, _Times(video.duration, count_samples(video.duration))
        self._kept = deque[Sample](maxlen=count_samples(min(self._look_back, video.duration)) + 1)
        video.use_hardware()
        self._use(video.open_proxy() or video)
        self._restart(0, skips=True)

    def samples(self, span: Span) -> Iterator[Sample]:
        """Yields the samples in a span. It goes back, or jumps ahead, if it has to."""
        skips = self._is_searched or span[1] - span[0] >= SHORTEST_SKIPPED
        for number in range(*map(self._times.first_from, span)):
            if skips != self._skips or not self._next - len(self._kept) <= number <= self._next:
                self._restart(number, skips)
            if number == self._next:
                self._advance()
            yield self._kept[number - self._next]

    def _use(self, video: FrameStream) -> None:
        video.will_read(np.fromiter(self._times.onward(0), float))
        if video is self._original:  # No reader takes frames from a proxy.
            # A sample is complete once the next frame has been seen, up to two key frames on.
            video.look_back(self._look_back + 2 * STEADY_SECONDS)
        self._video, self._start_at = video, functools.partial(_observed, video, self._times)

    def _restart(self, number: int, skips: bool) -> None:
        self._kept.clear()
        self._next, self._skips, self._coming = number, skips, self._start_at(number, skips)

    def _advance(self) -> None:
        try:
            self._kept.append(next(self._coming))
            self._next += 1
        except MediaError:
            if was_proxy := self._video is not self._original:
                self._use(self._original)  # It takes the place of a damaged proxy from here on.
            # The samples before a damaged place stay, and the same error comes if it is asked for.
            self._coming = self._start_at(self._next, self._skips)
            if not was_proxy:
                raise
            self._advance()


def _observed(video: FrameStream, times: _Times, first: int, skips: bool) -> Iterator[Sample]:
    """Yields samples from this number on. Each new frame is compared with its neighbours."""
    from capera_jax.media.motion.observing import observe  # OpenCV is slow to import.

    before: View | None = None
    current: View | None = None
    waiting: list[tuple[float, Descriptor]] = []  # These begin with the sample of `current`.

    def complete(after: View | None) -> Iterator[Sample]:
        observation = current and observe(before, current, after)
        for number, (time, descriptor) in enumerate(waiting):
            yield Sample(time, descriptor, None if number else observation)

    with defer_media_error(_decoded(video, times, first, skips)) as readable:
        for time, (descriptor, view) in zip(times.onward(first), readable, strict=False):
            if not current or view.time > current.time:
                yield from complete(view)
                before, current, waiting = current, view, []
            waiting.append((time, descriptor))
            if len(waiting) > 2 * STEADY_SECONDS * RATE:  # A slide stays, and nothing follows.
                yield from complete(None)
                before, current, waiting = None, None, []
        yield from complete(None)


def _decoded(video: FrameStream, times: _Times, first: int, skips: bool) -> Iterator[_Decoded]:
    """Yields what each sample shows. A steady stretch blends its key frames' descriptors."""

    @functools.lru_cache(2)
    def peek(time: float) -> _Decoded | None:
        return video.peek(opening if time == opening.time else closing, _render)

    done, keys = first, video.key_frames(first and times.of(first)) if skips else ()
    is_busy = False  # If so, the next key frame is not worth decoding twice to compare it.
    for opening, closing in itertools.pairwise(keys):
        stop = max(times.first_from(closing.time), done)
        between, done = [*map(times.of, range(done, stop))], stop
        # A trimmed video begins before its first key frame.
        may_skip = between and between[0] >= opening.time and not is_busy
        if may_skip and not _may_hide_shot(opening, closing):
            start, end = peek(opening.time), peek(closing.time)
            # A video that is held has been decoded by the peeking, so nothing is saved there.
            if start and end and not video.holds_all and _are_alike(start, end):
                change = (end.descriptor - start.descriptor) / (closing.time - opening.time)
                for time in between:
                    yield start._replace(
                        descriptor=start.descriptor + (time - opening.time) * change
                    )
                continue
        earliest = None
        for time in between:
            yield (latest := video.read(time, _render))
            earliest = earliest or latest
            is_busy = video.is_costly and not _are_alike(earliest, latest)
    yield from (video.read(time, _render) for time in times.onward(done))


def _render(picture: Picture) -> _Decoded:
    frame = picture.scaler.reduced(picture.frame, VIEW_SIDE)
    thumbnail = picture.scaler.square(frame, thumbnails.SIZE, thumbnails.RESAMPLE)
    view = View(picture.time, picture.scaler.grey(frame, VIEW_SIDE))
    return _Decoded(thumbnails.describe(thumbnail), view)


def _are_alike(start: _Decoded, end: _Decoded) -> bool:
    return thumbnails.distance(start.descriptor, end.descriptor) < STEADY_DISTANCE


def _may_hide_shot(opening: KeyFrame, closing: KeyFrame) -> bool:
    """Returns whether a whole shot may lie between two key frames that are alike."""
    seconds, sizes = closing.time - opening.time, closing.sizes_before
    if seconds > STEADY_SECONDS:
        return True
    unseen_seconds = seconds * len(sizes) / (len(sizes) + 1)
    if round(unseen_seconds, 3) <= SHORTEST_SHOT:
        return False
    return may_hold_cut(sizes, min(opening.packet.size, closing.packet.size))
