"""Sums up a flight: when it was, how long, far and high it went, and what it saw."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from capera_jax.catalogue.records import FootageRecord, Geotags, Moment
from capera_jax.media.tracks import Place, Track

MOST_SEEN = 3


@dataclass(frozen=True)
class Flight:
    """A video or a photo of a catalogue. A field is None where it is unknown.

    `distance` is the metres flown over the ground, and `height` the most metres above take-off.
    `seen` has the captions that cover the most time. `track` is the line for a map, and `fixes`
    say where the camera was at each time.
    """

    id: str
    name: str
    file: str
    online: bool
    filmed: str | None
    duration: float
    distance: float | None
    height: float | None
    seen: Sequence[str]
    moments: Sequence[int]  # Their ids, in order of time.
    track: Sequence[Place] = field(repr=False)
    fixes: Track = field(repr=False)

    @classmethod
    def of(cls, footage: FootageRecord, geotags: Geotags, moments: Sequence[Moment]) -> Self:
        """Returns the summary of some footage."""
        steps = itertools.starmap(Place.distance, itertools.pairwise(geotags.track))
        heights = (fix.height for fix in geotags.fixes if fix.height is not None)
        return cls(
            id=footage.digest,
            name=footage.name.as_posix(),
            file=str(footage.path),
            online=footage.online,
            filmed=footage.filmed or None,
            duration=footage.duration,
            distance=round(sum(steps), 1) if geotags.track and footage.duration else None,
            height=max(heights, default=None),
            seen=_longest_captions(moments),
            moments=[moment.id for moment in moments],
            track=geotags.track,
            fixes=geotags.fixes,
        )


def _longest_captions(moments: Sequence[Moment]) -> list[str]:
    seconds = defaultdict[str, float](float)
    for moment in moments:
        if moment.caption:
            seconds[moment.caption] += moment.end - moment.start
    return sorted(seconds, key=lambda caption: -seconds[caption])[:MOST_SEEN]
