"""Finds the events of a video from thumbnails: its cuts, and slower changes between them."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.segments import Span
from capera_jax.events import changes
from capera_jax.events.changes import Samples
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.video import Frame, Video

RATE, SIZE = 5, 16  # Thumbnails a second, and their side. A cut is placed between two of them.
LEVELS = 6  # Of each channel, in the histogram.
COLOURS = LEVELS**3
LAYOUT_WEIGHT = 3.0  # With it, two unrelated scenes differ about as much in layout as in colours.
# A cut is at least this distance, and so many times the usual one among its neighbours.
LEAST_JUMP, LEAST_RATIO, NEIGHBOURS = 0.25, 3.0, 5


def events(video: Video | ArrayVideo, longest: float) -> Iterator[Span]:
    count = math.ceil(video.duration * RATE)
    times = (video.duration * (number + 0.5) / count for number in range(count))
    looks = map(look, video.frames(times, SIZE, "bilinear"))
    return changes.events(looks, count, video.duration, longest, boundaries)


def look(frame: Frame) -> Float[np.ndarray, " width"]:
    """The roots of the colours' shares, which a pan leaves alone, and then the pixels."""
    pixels = frame.reshape(-1, 3) / 255
    # Each pixel is shared between the nearest levels, so that a change of exposure is gradual.
    red, green, blue = np.maximum(1 - abs(pixels.T[..., None] * (LEVELS - 1) - range(LEVELS)), 0)
    shares = np.einsum("pr,pg,pb->rgb", red, green, blue).ravel() / len(pixels)
    return np.concatenate([np.sqrt(shares), pixels.ravel() * LAYOUT_WEIGHT / pixels.size**0.5])


def boundaries(looks: Samples, step: float) -> list[int]:
    found: list[int] = []
    for start, end in itertools.pairwise([0, *cuts(looks), len(looks)]):
        within = changes.change_points(looks[start:end, :COLOURS], step)
        found += [start, *(start + place for place in within)]
    return found[1:]


def cuts(looks: Samples) -> list[int]:
    """The first look of each new shot. Of two jumps in a row, the first counts."""
    jumps = {*_jumps(looks[:, :COLOURS]), *_jumps(looks[:, COLOURS:])}
    return [place for place in sorted(jumps) if place - 1 not in jumps]


def _jumps(looks: Samples) -> Iterator[int]:
    """Fast motion is none, since its neighbours move as much."""
    moves = np.linalg.norm(np.diff(looks, axis=0), axis=1)
    for place in range(2, len(looks) - 1):
        before, after = looks[place - 2 : place], looks[place : place + 2]
        jump = np.linalg.norm(before[:, None] - after, axis=-1).min()  # A flash comes back.
        earlier = moves[max(place - 1 - NEIGHBOURS, 0) : place - 1]
        *_, usual, _ = sorted([*earlier, *moves[place : place + NEIGHBOURS]])  # One may be a cut.
        if jump > max(LEAST_JUMP, LEAST_RATIO * usual):
            yield place
