"""Finds the events of a video: its cuts, slower changes between them, and things that enter."""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from capera_jax.media import changes
from capera_jax.media.changes import Signal
from capera_jax.media.motion.entrances import CALM, entrances
from capera_jax.media.scan import Sample, count_samples, scan_of
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameStream
from capera_jax.media.thumbnails import COLOURS, Descriptor

# A cut is at least this distance, and so many times the usual one among its neighbours.
LEAST_JUMP, LEAST_RATIO, NEIGHBOURS = 0.25, 3.0, 5
# A gradual change has begun once it has gone this share of its way, at most so many seconds before
# its middle.
ONSET, LONGEST_ONSET = 0.1, 3.0


def events(video: FrameStream, longest: float) -> Iterator[Span]:
    """Yields spans of at most `longest` seconds that cover the video, and end where it changes."""
    unread = scan_of(video, 2 * longest).samples((0, video.duration))
    latest = deque[Sample]()

    def descriptors() -> Iterator[Descriptor]:
        for sample in unread:
            latest.append(sample)
            yield sample.descriptor

    def all_boundaries(held: Signal, step: float) -> list[int]:
        while len(latest) > len(held):
            latest.popleft()
        return _with_entrances(boundaries(held, step), list(latest), step)

    count = count_samples(video.duration)
    return changes.events(descriptors(), count, video.duration, longest, all_boundaries)


def events_if_unchanging(duration: float, longest: float, start: float) -> Iterator[Span]:
    """Yields what `events` will find after an event that ends at `start`, if nothing changes."""
    count = count_samples(duration)
    first = round(start / duration * count) if duration else 0
    samples = itertools.repeat(np.zeros(0), count - first)
    return changes.events(samples, count, duration, longest, lambda *_: [], first)


def boundaries(descriptors: Signal, step: float) -> list[int]:
    """Returns where events start: at each cut, and at each slower change of colour in a shot."""
    found: list[int] = []
    for start, end in itertools.pairwise([0, *cuts(descriptors), len(descriptors)]):
        colours = descriptors[start:end, :COLOURS]
        within = _onsets(colours, changes.change_points(colours, step), step)
        found += [start, *(start + place for place in within)]
    return found[1:]


def _onsets(colours: Signal, middles: list[int], step: float) -> Iterator[int]:
    """Yields where each change begins, so that the event before it shows little of what comes."""
    start = 0
    for middle, end in itertools.pairwise([*middles, len(colours)]):
        before, after = (
            np.median(side, 0) for side in (colours[start:middle], colours[middle:end])
        )
        earliest = max(start + round(changes.SHORTEST / step), middle - round(LONGEST_ONSET / step))
        has_begun = (colours - before) @ (after - before) > ONSET * np.square(after - before).sum()
        start = middle
        while start > earliest and has_begun[start - 1]:
            start -= 1
        yield start


def _with_entrances(found: list[int], samples: list[Sample], step: float) -> list[int]:
    """Adds a boundary where something enters a steady view, unless another is too near."""
    edges, shortest = [0], round(CALM / step)
    for start, end in itertools.pairwise([0, *found, len(samples)]):
        observations = [one.observation for one in samples[start:end] if one.observation]
        for time in entrances(observations):
            place = bisect.bisect_left(samples, time, key=lambda sample: sample.time)
            if edges[-1] + shortest <= place <= end - shortest:
                edges.append(place)
        edges.append(end)
    return edges[1:-1]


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
