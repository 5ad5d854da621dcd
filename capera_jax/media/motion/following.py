"""Links the sightings of an event into tracks, and keeps those of things that go somewhere."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.media.motion.records import (
    MOST_MOVERS,
    Direction,
    Mover,
    Observation,
    Sighting,
    Vector,
)

# A subject may be hidden for so many seconds, or for two frames if that is longer.
LONGEST_GAP = 1.5
# It is where it was expected, to within so many pixels and this share of the way that it went.
NEAR, NEAR_SHARE = 6, 0.3
SCENERY = 4  # What may be fixed, and is so many times its size, is the scenery behind it.
ALIKE = 0.33  # Its velocity differs from the last by at most this share of their sum.
# It clearly moves in so many frames, or for so many seconds where frames are few. Amid parallax it
# takes so many times as much, since chance has more to work with.
LEAST_SIGHTINGS, LEAST_SECONDS, AMID_DEPTH = 5, 1.9, 2
LEAST_SEEN = 0.4  # It is seen for this share of the time from its first sighting to its last.
LEAST_WAY, LEAST_LENGTHS = 10, 0.5  # It goes so many pixels, and so many times its own width.
STRAIGHT = 0.7  # It ends up this share of its path's length away, which a swaying thing does not.
MOST_STANDING = 0.4  # Parallax could explain at most this share of its sightings.
PINNED = 0.6  # A title or a logo is pinned to the picture in this share of its sightings.


class Track(NamedTuple):
    """One thing's sightings, by the number of their frame. A frame may show it in pieces."""

    sightings: dict[int, Sighting]

    def field(self, name: str) -> np.ndarray:
        """Returns one field of all the sightings, in order of time."""
        return np.array([getattr(sighting, name) for sighting in self.sightings.values()])


class RankedMover(NamedTuple):
    """A mover, and how clearly it was seen in all."""

    clarity: float
    mover: Mover


def clearest_movers(
    observations: Sequence[Observation], earlier: Sequence[RankedMover] = ()
) -> list[RankedMover]:
    """Returns one mover for each thing that goes somewhere, among these and the earlier ones."""
    found = [
        RankedMover(np.sqrt(track.field("evidence")).sum(), _mover(track, observations))
        for track in moving_tracks(observations)
    ]
    return sorted([*earlier, *found], reverse=True)[:MOST_MOVERS]


def moving_tracks(observations: Sequence[Observation]) -> list[Track]:
    """Returns the tracks of the things that move over the ground."""
    if len(observations) < 3:
        return []
    times = np.array([observation.time for observation in observations])
    steps = np.gradient(times)
    moving = [track for track in _linked(observations) if _goes_somewhere(track, steps)]
    pinned = [track for track in moving if track.field("is_pinned").mean() > PINNED]
    if len(pinned) == 1 and _is_framed_as_subject(pinned[0], observations[0].sides):
        pinned = []
    return [track for track in moving if not any(track is other for other in pinned)]


def _linked(observations: Sequence[Observation]) -> Iterator[Track]:
    """Yields all tracks. The first and last frames are left out, as they look beyond the event."""
    active: list[Track] = []
    for number, now in enumerate(observations[1:-1], 1):
        expected: list[tuple[Track, Sighting, float]] = []
        for track in active:
            seen, last = next(reversed(track.sightings.items()))
            seconds = now.time - observations[seen].time
            if seconds > LONGEST_GAP and number - seen > 2:
                yield track
            else:
                expected.append((track, last, seconds))
        active = [track for track, _, _ in expected]
        for sighting in _whole(now.sightings):
            # The oldest track that fits takes it, so that a stray piece cannot steal a subject.
            fitting = (one for one, last, gap in expected if _are_one(last, sighting, gap))
            if taker := next(fitting, None):
                found = taker.sightings
                found[number] = _union(found[number], sighting) if number in found else sighting
            else:
                active.append(Track({number: sighting}))
    yield from active


def _whole(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Joins the sightings of one frame that touch and move alike."""
    whole: list[Sighting] = []
    for sighting in sightings:
        pieces = [other for other in whole if _are_one(other, sighting, 0)]
        whole = [other for other in whole if not any(other is piece for piece in pieces)]
        for piece in pieces:
            sighting = _union(piece, sighting)
        whole.append(sighting)
    return whole


def _are_one(earlier: Sighting, later: Sighting, seconds: float) -> bool:
    """Returns whether two sightings, so many seconds apart, may be of one thing."""
    # This runs for every pair, and lists of two numbers are far quicker than arrays.
    old, new = earlier.velocity.tolist(), later.velocity.tolist()
    change = math.dist(old, new) / (math.hypot(*old) + math.hypot(*new))
    if change >= ALIKE:
        return False
    was, now = earlier.box.tolist(), later.box.tolist()
    sides = [(x1 - x0, y1 - y0) for x0, y0, x1, y1 in (was, now)]
    sizes = list(map(max, sides))
    smaller, larger = (earlier, later) if sizes[0] <= sizes[1] else (later, earlier)
    if max(sizes) > SCENERY * min(sizes) and larger.may_stand and not smaller.may_stand:
        return False
    shift = ((earlier.drift + later.drift) * (seconds / 2)).tolist()
    allowed = NEAR + NEAR_SHARE * max(math.hypot(*shift), *sizes)
    if change < ALIKE / 4:
        # Of a plain thing only the front and back edges are seen to move.
        along = int(abs(new[1]) > abs(new[0]))
        is_edge = any(side[along] < side[1 - along] for side in sides)
        allowed = max(allowed + NEAR, 2 * max(side[1 - along] for side in sides) * is_edge)
    gaps = (max(was[i] + shift[i] - now[i + 2], now[i] - was[i + 2] - shift[i], 0) for i in (0, 1))
    return math.hypot(*gaps) < allowed


def _union(first: Sighting, second: Sighting) -> Sighting:
    box = np.concatenate(
        [np.minimum(first.box, second.box)[:2], np.maximum(first.box, second.box)[2:]]
    )
    clearer = max(first, second, key=lambda sighting: sighting.evidence)
    return clearer._replace(box=box, evidence=first.evidence + second.evidence)


def _goes_somewhere(track: Track, steps: Float[np.ndarray, " frames"]) -> bool:
    numbers = list(track.sightings)
    seen, lifetime = steps[numbers].sum(), steps[numbers[0] : numbers[-1] + 1].sum()
    clear = np.compress(~track.field("may_stand"), numbers)
    proof = max(len(clear) / LEAST_SIGHTINGS, steps[clear].sum() / LEAST_SECONDS * (len(clear) > 1))
    needed = AMID_DEPTH if track.field("amid_depth").mean() > 0.5 else 1
    if proof < needed or seen < LEAST_SEEN * lifetime:
        return False
    velocities = track.field("velocity")
    speed = math.hypot(*velocities.mean(axis=0))
    least_way = max(LEAST_WAY, LEAST_LENGTHS * np.median(_sides(track), axis=0).min())
    return bool(
        speed * lifetime >= least_way
        and speed >= STRAIGHT * np.linalg.norm(velocities, axis=1).mean()
        and track.field("may_stand").mean() <= MOST_STANDING
    )


def _sides(track: Track) -> Float[np.ndarray, "sightings 2"]:
    boxes = track.field("box")
    return boxes[:, 2:] - boxes[:, :2]


def _is_framed_as_subject(track: Track, sides: Vector) -> bool:
    """Returns whether it is near the middle, unlike a logo, and not as wide as a line of text."""
    box = np.median(track.field("box"), axis=0)
    width, height = box[2:] - box[:2]
    return bool(abs((box[:2] + box[2:]) / 2 / sides - 0.5).max() < 0.25 and width < 3 * height)


def _mover(track: Track, observations: Sequence[Observation]) -> Mover:
    """Takes the clearest sighting among those of the usual size, which are whole and alone."""
    sides, evidence = _sides(track), track.field("evidence")
    oddness = abs(np.log(sides / np.quantile(sides, 0.65, axis=0))).sum(axis=1)
    best = list(track.sightings)[np.argmax(np.log(evidence) - 3 * oddness)]
    box = track.sightings[best].box / np.tile(observations[best].sides, 2)
    x0, y0, x1, y1 = box.round(3).tolist()
    time = math.ceil(round(observations[best].time * 1000, 3)) / 1000  # That frame is on screen.
    return Mover(time, (x0, y0, x1, y1), _direction(track.field("velocity").mean(axis=0)))


def _direction(velocity: Vector) -> Direction:
    x, y = velocity
    if abs(x) >= abs(y):
        return "right" if x > 0 else "left"
    return "down" if y > 0 else "up"
