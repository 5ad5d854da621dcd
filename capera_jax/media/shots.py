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

Descriptor = Float[np.ndarray, " width"]  # It holds a thumbnail's colours, and then its layout.

RESAMPLE = "bilinear"
RATE, SIZE = 5, 16  # The thumbnails in a second, and the pixels on their side.
LEVELS = 6  # The colour histogram has this many levels for each channel.
COLOURS = LEVELS**3
LAYOUT_WEIGHT = 3.0  # With it, two unrelated scenes differ about as much in layout as in colours.
# A cut is at least this distance, and so many times the usual one among its neighbours.
LEAST_JUMP, LEAST_RATIO, NEIGHBOURS = 0.25, 3.0, 5
SHORTEST_SHOT = 2 / RATE  # In seconds. A single thumbnail that stands out is taken for a flash.
# The frames between two key frames may be skipped only if those are this alike and this close.
STEADY_DISTANCE, STEADY_SECONDS = 0.2, 2.1


def events(video: FrameStream, longest: float) -> Iterator[Span]:
    """Yields spans of at most `longest` seconds that cover the video, and end where it changes."""
    count = _count(video.duration)
    video.look_back(2 * longest + STEADY_SECONDS + 1 / RATE)
    descriptors = _descriptors(video, clip_times(0, video.duration, count))
    return changes.events(descriptors, count, video.duration, longest, boundaries)


def events_if_unchanging(duration: float, longest: float, start: float) -> Iterator[Span]:
    """Yields what `events` will find after an event that ends at `start`, if nothing changes."""
    count = _count(duration)
    first = round(start / duration * count) if duration else 0
    samples = itertools.repeat(np.zeros(0), count - first)
    return changes.events(samples, count, duration, longest, lambda *_: [], first)


def _count(duration: float) -> int:
    return math.ceil(duration * RATE)


def _descriptors(video: FrameStream, times: list[float]) -> Iterator[Descriptor]:
    """Yields a descriptor for each time. A steady stretch blends those of its key frames."""

    @functools.lru_cache(2)
    def describe_key(time: float) -> Descriptor | None:
        pixels = video.peek(opening if time == opening.time else closing, SIZE, RESAMPLE)
        return None if pixels is None else describe(pixels)

    done = 0
    for opening, closing in itertools.pairwise(video.key_frames()):
        between = times[done : bisect.bisect_left(times, closing.time)]
        done += len(between)
        shares = [(time - opening.time) / (closing.time - opening.time) for time in between]
        spanned = min(shares, default=0) >= 0  # A trimmed video begins before its first key frame.
        if spanned and not _may_hide_shot(opening, closing):
            first, last = describe_key(opening.time), describe_key(closing.time)
            if first is not None and last is not None and _distance(first, last) < STEADY_DISTANCE:
                yield from (first + share * (last - first) for share in shares)
                continue
        yield from map(describe, video.frames(between, SIZE, RESAMPLE))
    yield from map(describe, video.frames(times[done:], SIZE, RESAMPLE))


def _may_hide_shot(opening: KeyFrame, closing: KeyFrame) -> bool:
    """Returns whether a whole shot may lie between two key frames that are alike."""
    seconds, sizes = closing.time - opening.time, closing.sizes_before
    if seconds > STEADY_SECONDS:
        return True
    unseen_seconds = seconds * len(sizes) / (len(sizes) + 1)
    if round(unseen_seconds, 3) <= SHORTEST_SHOT:
        return False
    return may_hold_cut(sizes, min(opening.packet.size, closing.packet.size))


def _distance(first: Descriptor, last: Descriptor) -> float:
    """Returns the distance in colours or in layout, whichever is greater."""
    return max(float(np.linalg.norm(part)) for part in np.split(last - first, [COLOURS]))


def describe(frame: Frame) -> Descriptor:
    """Returns the roots of the colours' shares, which a pan leaves alone, and then the pixels."""
    pixels = frame.reshape(-1, 3) / 255
    # Each pixel is shared between the nearest levels, so that a change of exposure is gradual.
    red, green, blue = np.maximum(1 - abs(pixels.T[..., None] * (LEVELS - 1) - range(LEVELS)), 0)
    shares = np.einsum("pr,pg,pb->rgb", red, green, blue).ravel() / len(pixels)
    return np.concatenate([np.sqrt(shares), pixels.ravel() * LAYOUT_WEIGHT / pixels.size**0.5])


def boundaries(descriptors: Signal, step: float) -> list[int]:
    """Returns where events start: at each cut, and at each slower change of colour in a shot."""
    found: list[int] = []
    for start, end in itertools.pairwise([0, *cuts(descriptors), len(descriptors)]):
        within = changes.change_points(descriptors[start:end, :COLOURS], step)
        found += [start, *(start + place for place in within)]
    return found[1:]


def cuts(descriptors: Signal) -> list[int]:
    """Returns the number of each new shot's first thumbnail. Of two jumps in a row, one counts."""
    jumps = {*_jumps(descriptors[:, :COLOURS]), *_jumps(descriptors[:, COLOURS:])}
    return [place for place in sorted(jumps) if place - 1 not in jumps]


def _jumps(descriptors: Signal) -> Iterator[int]:
    """Yields the sudden changes. Fast motion gives none, since its neighbours move as much."""
    moves = np.linalg.norm(np.diff(descriptors, axis=0), axis=1)
    for place in range(2, len(descriptors) - 1):
        before, after = descriptors[place - 2 : place], descriptors[place : place + 2]
        jump = np.linalg.norm(before[:, None] - after, axis=-1).min()  # A flash comes back.
        earlier = moves[max(place - 1 - NEIGHBOURS, 0) : place - 1]
        *_, usual, _ = sorted([*earlier, *moves[place : place + NEIGHBOURS]])  # One may be a cut.
        if jump > max(LEAST_JUMP, LEAST_RATIO * usual):
            yield place
