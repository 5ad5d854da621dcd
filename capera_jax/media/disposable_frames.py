"""Has a decoder skip the frames that nobody will look at and that no wanted frame refers to.

Those are about half of the frames of a video with B-frames, and in any video those between the last
one that is wanted and the next key frame. All others come out exactly as if none were skipped.
"""

import math
from collections import deque
from collections.abc import Container, Iterator

import av
import numpy as np
from jaxtyping import Float

from capera_jax.media.spans import Span

_MOST_WAITING = 120  # Packets are read at most so far ahead of the decoder.
_HVCC_LAYERS = 21  # This byte of HEVC's configuration record counts the temporal layers.
# For each codec: the byte of its configuration record that gives the size of a NAL unit's length,
# the shift and the mask that give a unit's type, and the types of an IDR picture.
_NAL_UNITS = {"h264": (4, 0, 31, (5,)), "hevc": (21, 1, 63, (19, 20))}


def can_skip(codec: av.CodecContext) -> bool:
    """Returns whether a frame that the stream marks as no reference is never needed by another.

    In HEVC the mark holds only within a temporal layer, so there must be just one.
    """
    if codec.name == "hevc":
        record = codec.extradata or b""
        return len(record) > _HVCC_LAYERS and record[0] == 1 and record[_HVCC_LAYERS] >> 3 & 7 == 1
    return codec.name == "h264"


def is_idr(codec: av.CodecContext, packet: av.Packet) -> bool:
    """Returns whether no frame from this packet on can refer to an earlier one.

    A key frame does not promise that: it may open a group whose first frames look back.
    """
    (place, shift, mask, types), record = _NAL_UNITS[codec.name], codec.extradata or b""
    if not packet.is_keyframe or len(record) <= place or record[0] != 1:
        return False
    content, width, start = memoryview(packet), (record[place] & 3) + 1, 0
    while start + width < len(content):
        if content[start + width] >> shift & mask in types:
            return True
        start += width + int.from_bytes(content[start : start + width])
    return False


class Skipper:
    """Chooses what one decoder skips, and remembers which frames may therefore be missing.

    All times are stamps, in seconds on the file's own clock.
    """

    def __init__(self) -> None:
        self.target = -math.inf  # This time is being asked for.
        # These times will be asked for, in order. Without them, any after the target may be,
        # or with `wants_all` any at all.
        self.planned: Float[np.ndarray, " stamps"] | None = None
        self.wants_all = False
        self._missing = list[Span]()

    def forget(self, before: float = math.inf) -> None:
        """Forgets what was skipped before a stamp."""
        self._missing = [(start, end) for start, end in self._missing if end > before]

    def is_wanted(self, start: float, end: float) -> bool:
        """Returns whether a frame that is on screen from `start` until `end` may be asked for."""
        if self.planned is None:
            return self.wants_all or not end <= self.target
        first, stop = self.planned.searchsorted([start, end])
        return first < stop or start <= self.target < end or not start < end < math.inf

    def needed(
        self, codec: av.CodecContext, packets: Iterator[av.Packet], tick: float
    ) -> Iterator[av.Packet]:
        """Yields the packets to decode, and tells the codec before each whether it may skip it."""
        stamps = deque[float](maxlen=2 * _MOST_WAITING)  # The latest frames are shown at these.
        waiting = list[tuple[float, av.Packet]]()  # No frame that is wanted needs these so far.

        def release() -> Iterator[av.Packet]:
            for stamp, packet in waiting:
                end = min((other for other in stamps if other > stamp), default=math.inf)
                may_skip = not packet.is_keyframe and not self.is_wanted(stamp, end)
                if may_skip:
                    self._missing.append((stamp, end))
                codec.skip_frame = "NONREF" if may_skip else "DEFAULT"
                yield packet
            waiting.clear()

        for packet in packets:
            stamp = math.nan if packet.pts is None else packet.pts * tick
            if not packet.is_discard:
                stamps.append(stamp)
            if waiting:
                shown = [stamp, *(other for other, _ in waiting)]
                start, end = min(shown), max(shown)
                is_needed = self.planned is None or self.is_wanted(start, end)
                if not is_needed and stamp == end and is_idr(codec, packet):
                    self._missing.append((start, end))
                    waiting.clear()
                elif is_needed or packet.is_keyframe or len(waiting) == _MOST_WAITING:
                    yield from release()
            waiting.append((stamp, packet))
        yield from release()

    def may_be_missing(self, stamp: float, decoded: Container[float]) -> bool:
        """Returns whether the frame at a stamp may be missing. Those `decoded` are not."""
        return any(start <= stamp < end and start not in decoded for start, end in self._missing)

    def next_missing(self, stamp: float) -> float:
        """Returns when a frame may first be missing, after the one that was decoded at a stamp."""
        starts = (start for start, end in self._missing if start != stamp and end > stamp)
        return min(starts, default=math.inf)
