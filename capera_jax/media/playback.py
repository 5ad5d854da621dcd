"""Finds the frame that shows at a time, trusting a file's timestamps only as far as they hold."""

import bisect
import contextlib
import io
import itertools
import logging
import math
import statistics
from collections import deque
from collections.abc import Iterator
from operator import itemgetter
from typing import BinaryIO, Literal, NamedTuple

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from jaxtyping import Float

from capera_jax.media.containers import UnreadableMedia, lenses, open_video
from capera_jax.media.disposable_frames import Skipper, can_skip
from capera_jax.media.hardware import look_same

log = logging.getLogger(__name__)

FAILURES = (UnreadableMedia, av.FFmpegError, OSError)  # Reading a file may raise these.
_HEAD_PACKETS, _HEAD_BYTES = 300, 8 << 20  # This much is read to judge the timestamps.
_MAX_GAP = 600.0  # Seconds between frames. More is a broken timestamp, not a pause.
_MAX_DAMAGED = 12  # This many frames in a row may fail to decode.
_MOST_OF = 2 / 3  # Holding a smaller share of the frames would seldom save going back for one.
_ROUNDING = 6e-4  # Matroska rounds times to milliseconds.
_INDEXED = ("avi", "matroska", "mov")  # Other formats list only the places already visited.
_JOINABLE = ("mpegts", "mpeg")  # Recordings in these formats can be put end to end.
_MOST_SQUEEZE = 8  # A pixel that is said to be further from square than this has a broken tag.
# Resizing a video to even sides leaves a ratio such as 336:337. Applying that would only blur it.
_LEAST_SQUEEZE = 1.01
_PROBES, _PROBE_BYTES = 64, 128 << 10  # A join is sought in this many stretches of this size.


class _Shown(NamedTuple):
    stamp: float  # In seconds on the file's own clock, which may start anywhere.
    frame: av.VideoFrame


class _Held(NamedTuple):
    stamp: float
    end: float  # It is known to be on screen until then.
    frame: av.VideoFrame


class _OutOfOrder(Exception):
    """The timestamps went backwards."""


class Playback:
    """A position in a video. Unless it is asked to `hold` more, it holds two frames."""

    _now: _Shown
    _next: _Shown | None
    _frames: Iterator[_Shown]

    def __init__(self, file: BinaryIO, name: str, threaded: bool, lens: int = 0) -> None:
        self._file, self._name, self._threaded, self._lens = file, name, threaded, lens
        self._container, self._stream = open_video(file, lens)
        self.lens_count = len(lenses(self._container))
        aspect = float(self._stream.sample_aspect_ratio or 1)  # The container's, or the codec's.
        is_anamorphic = aspect > 0 and _LEAST_SQUEEZE <= max(aspect, 1 / aspect) <= _MOST_SQUEEZE
        self.pixel_aspect = aspect if is_anamorphic else 1.0
        self._tick = float(self._stream.time_base or 0)
        # AVI stores only decoding times. Broken timestamps give way to counting frames.
        self._clock: Literal["pts", "dts", "count"]
        self._clock = "dts" if self._container.format.name == "avi" else "pts"
        rate = self._stream.guessed_rate or self._stream.average_rate or 0
        self._step = 1 / float(rate) if 0 < rate <= 240 else 1 / 25  # Seconds between frames.
        self._target = -math.inf
        self._key_spacing = 2.0  # A file without an index uses the longest seen so far.
        self._lengths: list[float] = []  # Recordings that were joined have one for each frame.
        self._delay = 0  # MP4 indexes key frames by when they are decoded, so many ticks early.
        self._warned = False
        self._held = deque[_Held](maxlen=0)  # They are in order of time.
        self._holds_all = False  # If not, only frames that were asked for are held.
        self._skipper = Skipper()
        self._hardware: HWAccel | None = None
        self._stored_in_order = False  # Whether the packets' timestamps only ever rise.
        try:
            first, end = self._survey()
            self._rewind()
            self._origin = self._now.stamp
            # Decoding times run late by the decoder's delay, at the end as at the start.
            start = first if self._clock == "dts" else self._origin
            self.duration = round(max(end - start, self._step), 6)
            reorders = self._stream.codec_context.has_b_frames
            if reorders and self._stored_in_order and self._clock == "pts":
                self.at(8 * self._step)  # Such timestamps may be in decoding order. Find out now.
        except BaseException:
            self.close()
            raise

    @property
    def origin(self) -> float | None:
        """The first frame's timestamp, or None if the packets' timestamps cannot be trusted."""
        return self._origin if self._clock == "pts" else None

    @property
    def rate(self) -> float:
        """The usual number of frames a second."""
        return 1 / self._step

    def hold(self, seconds: float, most_bytes: int, asked_rate: float) -> bool:
        """Keeps every frame of the latest `seconds`, and returns True, if they fit in the bytes.

        Otherwise it keeps those that are asked for, `asked_rate` a second, if most of them fit.
        """
        seconds = min(seconds, self.duration)
        room = most_bytes // sum(plane.buffer_size for plane in self._now.frame.planes)
        count, asked = math.ceil(seconds / self._step) + 1, seconds * asked_rate
        self._holds_all = self._skipper.wants_all = count <= room
        is_worth_holding = self._holds_all or room > _MOST_OF * asked
        self._held = deque(maxlen=min(count, room) if is_worth_holding else 0)
        return self._holds_all

    def plan(self, times: Float[np.ndarray, " times"]) -> None:
        """Says which times will be asked for. Any other may then be had only by going back."""
        self._skipper.planned = np.sort(self._origin + times.clip(0, self.duration) + _ROUNDING)

    def decode_on(self, hardware: HWAccel) -> None:
        """Starts again on a hardware decoder, if its first two frames are those of the CPU."""

        def first_frames() -> list[av.VideoFrame]:
            self._rewind()
            return [shown.frame for shown in (self._now, self._next or self._now)]

        expected, self._hardware = first_frames(), hardware
        with contextlib.suppress(*FAILURES):
            if all(map(look_same, expected, first_frames())):
                return
        self._return_to_cpu()

    def has_passed(self, time: float) -> bool:
        """Returns whether the frame at this time could be had only by going back in the video."""
        is_damaged = self._now.stamp == math.inf  # It then starts afresh anywhere.
        return not (is_damaged or self._held_at(time)) and self._is_behind(self._stamp(time))

    def at(self, time: float) -> av.VideoFrame:
        """Returns the frame that is on screen `time` seconds after the first."""
        try:
            return self._play_to(time)
        except FAILURES:
            if not self._hardware:
                raise
        self._return_to_cpu()
        return self._play_to(time)

    def start_of(self, time: float) -> float:
        """Returns when the frame that `at` has just given for this time came on screen."""
        return (self._held_at(time) or self._now).stamp - self._origin

    def end_of(self, time: float) -> float:
        """Returns when the frame on screen at a time gives way to the next. None may be held."""
        self.at(time)
        return self._next.stamp - self._origin if self._next else self.duration

    def decode_all(self) -> None:
        """Decodes every frame, so that damage anywhere shows now."""
        for index in range(math.ceil(self.duration / self._step) + 1):
            self.at(index * self._step)

    def close(self) -> None:
        """Closes the container, and lets go of the frames that are held."""
        self._frames = iter(())
        self._held.clear()
        self._container.close()

    def _play_to(self, time: float) -> av.VideoFrame:
        if held := self._held_at(time):
            return held.frame
        self._target = self._skipper.target = self._stamp(time)
        try:
            if self._is_behind(self._target) or self._worth_seeking():
                self._seek()
            while self._next and self._next.stamp <= self._target:
                if self._holds_all and self._skipper.is_wanted(self._now.stamp, self._next.stamp):
                    self._hold_now()
                self._now, self._next = self._next, next(self._frames, None)
                self._skipper.forget(before=self._now.stamp)
        except _OutOfOrder:
            frame_count = self._start_counting()
            self._step, self._origin = self.duration / frame_count, 0.0
            self._rewind()
            return self._play_to(time)
        except FAILURES:
            self._held.clear()
            self._now = _Shown(math.inf, self._now.frame)  # The next call starts afresh.
            raise
        self._hold_now()
        return self._now.frame

    def _return_to_cpu(self) -> None:
        log.info("The hardware decoder failed on %s, so the CPU decodes it.", self._name)
        self._hardware = None
        self._rewind()

    def _stamp(self, time: float) -> float:
        return self._origin + min(max(time, 0), self.duration) + _ROUNDING

    def _held_at(self, time: float) -> _Held | None:
        stamp = self._stamp(time)
        place = bisect.bisect(self._held, stamp, key=itemgetter(0))
        return self._held[place - 1] if place and stamp < self._held[place - 1].end else None

    def _hold_now(self) -> None:
        stamp, frame = self._now
        if self._held.maxlen and self._next and not (self._held and self._held[-1].stamp >= stamp):
            end = min(self._next.stamp, self._skipper.next_missing(stamp))
            self._held.append(_Held(stamp, end, frame))

    def _is_behind(self, stamp: float) -> bool:
        """Returns whether the decoder is past the frame at a stamp, or may have skipped it."""
        decoded = [shown.stamp for shown in (self._now, self._next) if shown]
        return stamp < self._now.stamp or self._skipper.may_be_missing(stamp, decoded)

    def _survey(self) -> tuple[float, float]:
        """Returns the first and last times from packets at both ends. Headers are only hints."""
        head, size, whole = [], 0, True
        for packet in self._packets():
            head.append(self._span(packet))
            size += packet.size
            if len(head) >= _HEAD_PACKETS or size >= _HEAD_BYTES:
                whole = False
                break
        if not head:
            raise UnreadableMedia("it has no frames")
        self._stored_in_order = len(head) > 2 and head == sorted(head)
        if step := self._usual_step([start for start, _ in head]):
            self._step = step
            first = min(head)[0]
            last, length = max(head) if whole else self._last_span(first)
            if last >= max(head)[0] and not self._is_joined():
                return first, last + (length if step / 2 < length < _MAX_GAP else step)
        count = self._start_counting()
        return 0.0, sum(self._lengths) or count * self._step

    def _is_joined(self) -> bool:
        """Returns whether the clock starts again, or leaps, somewhere between the file's ends."""
        if self._container.format.name not in _JOINABLE:
            return False
        gaps = [later - earlier for earlier, later in itertools.pairwise(self._probed_stamps())]
        usual = statistics.median_high(sorted(gaps)[-_PROBES:] or [0])  # From probe to probe.
        return any(not -0.1 < gap < _MAX_GAP + 10 * usual for gap in gaps)

    def _probed_stamps(self) -> Iterator[float]:
        """Moves the file under the demuxer, since seeking by time needs the clock to be sound."""
        self.close()
        last = self._file.seek(0, io.SEEK_END) - _PROBE_BYTES
        places = (last * probe // _PROBES for probe in range(1, _PROBES + 1))
        self._reopen()
        enough = self._file.tell() + _PROBE_BYTES
        for packet in self._packets():
            if packet.dts is not None:
                yield packet.dts * self._tick
            if (here := self._file.tell()) > enough:
                enough = self._file.seek(max(next(places, here), here)) + _PROBE_BYTES

    def _usual_step(self, stamps: list[float]) -> float | None:
        """Returns the usual time between frames, or None if the timestamps make no sense."""
        if any(math.isnan(stamp) for stamp in stamps):
            return None
        if len(stamps) == 1:
            return self._step
        gaps = [b - a for a, b in itertools.pairwise(sorted(stamps))]
        step = statistics.median(gaps)
        if step < 1e-3 or max(gaps) > _MAX_GAP or gaps.count(0) > len(gaps) / 10:
            return None
        # Packets are stored a few places from where they are shown, and no further.
        late = any(a > b for a, b in zip(sorted(stamps)[:-32], stamps[32:], strict=True))
        return None if late else step

    def _last_span(self, first: float) -> tuple[float, float]:
        """Returns the last packet's span. A file that cannot seek to its end is read whole."""
        length = (self._container.duration or math.inf) / av.time_base
        if self._jump(first + min(max(length - 2, 0), 1e6)) and (span := self._latest_ahead()):
            return span
        self._reopen()
        return self._latest_ahead() or (first, 0.0)

    def _latest_ahead(self) -> tuple[float, float] | None:
        spans = map(self._span, self._packets())
        return max((span for span in spans if not math.isnan(span[0])), default=None)

    def _span(self, packet: av.Packet) -> tuple[float, float]:
        """Returns a packet's start, or NaN if it states none, and its length, in seconds."""
        ticks = getattr(packet, self._clock)
        start = math.nan if ticks is None else ticks * self._tick
        return start, (packet.duration or 0) * self._tick

    def _start_counting(self) -> int:
        """Gives up on the timestamps, and returns the number of frames."""
        log.info("%s has broken timestamps, so its frames are counted.", self._name)
        self._clock = "count"
        self._reopen()
        stamps = [(packet.dts or 0) * self._tick for packet in self._packets()]
        if self._container.format.name in _JOINABLE:
            self._lengths = self._frame_lengths(stamps)
        return len(stamps)

    def _frame_lengths(self, stamps: list[float]) -> list[float]:
        """Each recording has a rate of its own. At a join, a frame lasts as the one before did."""
        lengths = [self._step]
        for earlier, later in itertools.pairwise(stamps):
            lengths.append(later - earlier if 1e-3 < later - earlier < 1 else lengths[-1])
        return [*lengths[1:], lengths[-1]]

    def _worth_seeking(self) -> bool:
        """Returns whether a key frame lies before the target, so that frames can be skipped."""
        would_be_held = self._target - self._now.stamp < (self._held.maxlen or 0) * self._step
        must_play = self._clock == "count" or (self._holds_all and would_be_held)
        if must_play or not self._next or self._next.stamp > self._target:
            return False
        index, target = self._stream.index_entries, int(self._target / self._tick) - self._delay
        listed = self._container.format.name.startswith(_INDEXED) and len(index)
        if listed and index[len(index) - 1].timestamp >= target:
            key = index.search_timestamp(target)
            return key >= 0 and index[key].timestamp * self._tick > self._next.stamp + self._step
        return self._target - self._next.stamp > self._key_spacing

    def _seek(self) -> None:
        """Goes to a key frame before the target. Containers overshoot, so each try is checked."""
        margin = 0.0
        while self._clock != "count" and self._target - margin > self._origin + _ROUNDING:
            if self._jump(self._target - margin) and self._play(latest=self._target):
                self._key_spacing = max(self._key_spacing, self._target - self._now.stamp)
                return
            margin = 2 * margin or 0.5
        self._rewind()

    def _rewind(self) -> None:
        self._reopen()
        try:
            if not self._play():
                raise UnreadableMedia("none of its frames can be decoded")
        except _OutOfOrder:
            self._start_counting()
            self._origin = 0.0
            self._rewind()

    def _reopen(self) -> None:
        self.close()
        self._container, self._stream = open_video(self._file, self._lens, hardware=self._hardware)
        codec = self._stream.codec_context
        if self._threaded:
            codec.thread_type = "AUTO"
        else:
            codec.thread_count = 1

    def _jump(self, stamp: float) -> bool:
        try:
            self._container.seek(int(stamp / self._tick), stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    def _play(self, latest: float = math.inf) -> bool:
        """Starts decoding at the next key frame, unless that is after `latest`."""
        packets = itertools.dropwhile(lambda p: not p.is_keyframe, self._packets(hidden=True))
        key = next(packets, None)
        # A start of NaN is never early enough.
        if key is None or (latest < math.inf and not self._span(key)[0] <= latest):
            return False
        if self._container.format.name.startswith("mov"):
            self._delay = (key.pts or 0) - (key.dts or 0)
        self._skipper.forget()
        self._frames = self._stamped(self._decoded(itertools.chain([key], packets)))
        first = next(self._frames, None)
        if first is None or first.stamp > latest:
            return False
        self._now, self._next = first, next(self._frames, None)
        return True

    def _packets(self, hidden: bool = False) -> Iterator[av.Packet]:
        """An edit list hides some packets, which later frames may still be built on."""
        packets = self._container.demux(self._stream)
        return (packet for packet in packets if packet.size and (hidden or not packet.is_discard))

    def _decoded(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        codec = self._stream.codec_context
        if can_skip(codec) and self._clock == "pts":
            packets = self._skipper.needed(codec, packets, self._tick)
        damaged = 0
        for packet in itertools.chain(packets, [None]):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                if self._hardware:  # Only the CPU can tell whether the file is at fault.
                    raise
                damaged += 1
                if damaged > _MAX_DAMAGED:
                    raise UnreadableMedia("damaged: part of it cannot be decoded") from None
                if not self._warned:
                    log.warning("%s has damaged frames; their neighbours stand in.", self._name)
                self._warned = True
                continue
            damaged = 0 if frames else damaged
            yield from frames

    def _stamped(self, frames: Iterator[av.VideoFrame]) -> Iterator[_Shown]:
        previous, lengths = None, iter(self._lengths)
        for frame in frames:
            ticks = None if self._clock == "count" else getattr(frame, self._clock)
            if ticks is None:
                stamp = 0.0 if previous is None else previous + next(lengths, self._step)
            elif (stamp := ticks * self._tick) < (previous or -math.inf):
                raise _OutOfOrder
            previous = stamp
            yield _Shown(stamp, frame)
