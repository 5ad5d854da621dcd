"""Finds the events of a video from thumbnails: its cuts, and slower changes between them."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from capera_jax.media import changes
from capera_jax.media.changes import Signal
from capera_jax.media.key_frames import KeyFrame
from capera_jax.media.packet_sizes import may_hold_cut
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Frame, clip_times

Look = Float[np.ndarray, " width"]

RESAMPLE = "bilinear"
RATE, SIZE = 5, 16  # Thumbnails a second, and their side. A cut is placed between two of them.
LEVELS = 6  # Of each channel, in the histogram.
COLOURS = LEVELS**3
LAYOUT_WEIGHT = 3.0  # With it, two unrelated scenes differ about as much in layout as in colours.
# A cut is at least this distance, and so many times the usual one among its neighbours.
LEAST_JUMP, LEAST_RATIO, NEIGHBOURS = 0.25, 3.0, 5
SHORTEST_SHOT = 2 / RATE  # Seconds. A single thumbnail that stands out is taken for a flash.
# Only a stretch between key frames under this distance, and at most so many seconds, apart may go
# undecoded.
CALM, LONGEST_CALM = 0.2, 2.1


def events(video: FrameStream, longest: float) -> Iterator[Span]:
    """Yields spans of at most `longest` seconds that cover the video, and end where it changes."""
    count = _count(video.duration)
    video.look_back(2 * longest + LONGEST_CALM + 1 / RATE)
    looks = _looks(video, clip_times(0, video.duration, count))
    return changes.events(looks, count, video.duration, longest, boundaries)


def events_if_unchanging(duration: float, longest: float, start: float) -> Iterator[Span]:
    """Yields what `events` will find after an event that ends at `start`, if nothing changes."""
    count = _count(duration)
    first = round(start / duration * count) if duration else 0
    samples = itertools.repeat(np.zeros(0), count - first)
    return changes.events(samples, count, duration, longest, lambda *_: [], first)


def _count(duration: float) -> int:
    return math.ceil(duration * RATE)


def _looks(video: FrameStream, times: list[float]) -> Iterator[Look]:
    """Yields a look for each time. In a steady stretch, those of its key frames are blended."""

    @functools.lru_cache(2)
    def key_look(time: float) -> Look | None:
        pixels = video.peek(opening if time == opening.time else closing, SIZE, RESAMPLE)
        return None if pixels is None else look(pixels)

    done = 0
    for opening, closing in itertools.pairwise(video.key_frames()):
        between = times[done : bisect.bisect_left(times, closing.time)]
        done += len(between)
        shares = [(time - opening.time) / (closing.time - opening.time) for time in between]
        spanned = min(shares, default=0) >= 0  # A trimmed video begins before its first key frame.
        if spanned and not _may_hide_shot(opening, closing):
            first, last = key_look(opening.time), key_look(closing.time)
            if first is not None and last is not None and _distance(first, last) < CALM:
                yield from (first + share * (last - first) for share in shares)
                continue
        yield from map(look, video.frames(between, SIZE, RESAMPLE))
    yield from map(look, video.frames(times[done:], SIZE, RESAMPLE))


def _may_hide_shot(opening: KeyFrame, closing: KeyFrame) -> bool:
    """Returns whether a whole shot may lie between two key frames that look alike."""
    seconds, sizes = closing.time - opening.time, closing.sizes_before
    if seconds > LONGEST_CALM:
        return True
    unseen_seconds = seconds * len(sizes) / (len(sizes) + 1)
    if round(unseen_seconds, 3) <= SHORTEST_SHOT:
        return False
    return may_hold_cut(sizes, min(opening.packet.size, closing.packet.size))


def _distance(first: Look, last: Look) -> float:
    """In colours or in layout, whichever is greater."""
    return max(float(np.linalg.norm(part)) for part in np.split(last - first, [COLOURS]))


def look(frame: Frame) -> Look:
    """The roots of the colours' shares, which a pan leaves alone, and then the pixels."""
    pixels = frame.reshape(-1, 3) / 255
    # Each pixel is shared between the nearest levels, so that a change of exposure is gradual.
    red, green, blue = np.maximum(1 - abs(pixels.T[..., None] * (LEVELS - 1) - range(LEVELS)), 0)
    shares = np.einsum("pr,pg,pb->rgb", red, green, blue).ravel() / len(pixels)
    return np.concatenate([np.sqrt(shares), pixels.ravel() * LAYOUT_WEIGHT / pixels.size**0.5])


def boundaries(looks: Signal, step: float) -> list[int]:
    found: list[int] = []
    for start, end in itertools.pairwise([0, *cuts(looks), len(looks)]):
        within = changes.change_points(looks[start:end, :COLOURS], step)
        found += [start, *(start + place for place in within)]
    return found[1:]


def cuts(looks: Signal) -> list[int]:
    """The first look of each new shot. Of two jumps in a row, the first counts."""
    jumps = {*_jumps(looks[:, :COLOURS]), *_jumps(looks[:, COLOURS:])}
    return [place for place in sorted(jumps) if place - 1 not in jumps]


def _jumps(looks: Signal) -> Iterator[int]:
    """Fast motion is none, since its neighbours move as much."""
    moves = np.linalg.norm(np.diff(looks, axis=0), axis=1)
    for place in range(2, len(looks) - 1):
        before, after = looks[place - 2 : place], looks[place : place + 2]
        jump = np.linalg.norm(before[:, None] - after, axis=-1).min()  # A flash comes back.
        earlier = moves[max(place - 1 - NEIGHBOURS, 0) : place - 1]
        *_, usual, _ = sorted([*earlier, *moves[place : place + NEIGHBOURS]])  # One may be a cut.
        if jump > max(LEAST_JUMP, LEAST_RATIO * usual):
            yield place
