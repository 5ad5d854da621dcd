"""The record that a captioner returns."""

import itertools
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from capera_jax.errors import defer_media_error
from capera_jax.media.motion.records import Camera, Mover


@dataclass(frozen=True)
class Caption:
    """What a model says of a file between two times, which are in seconds.

    `logprob` is the mean log-probability of the caption's tokens. `latitude` and `longitude` are
    the camera's place at the middle of the span, and None where that is unknown.
    """

    file: str
    start: float
    end: float
    caption: str
    logprob: float
    latitude: float | None = None
    longitude: float | None = None
    height: float | None = None
    speed: float | None = None
    camera: Camera | None = None
    movers: tuple[Mover, ...] | None = None
    prompt: str | None = None
    probability: float | None = None


def placed(caption: Caption, place: tuple[float, float] | None) -> Caption:
    """Returns the caption with this latitude and longitude, or with none."""
    latitude, longitude = place or (None, None)
    return replace(caption, latitude=latitude, longitude=longitude)


def merge_repeats(captions: Iterable[Caption]) -> Iterator[Caption]:
    """Joins neighbours that say the same. Those before a damaged place come before its error."""
    with defer_media_error(captions) as readable:
        for _, group in itertools.groupby(readable, lambda caption: caption.caption):
            run = list(group)
            yield replace(run[0], end=run[-1].end, logprob=statistics.fmean(c.logprob for c in run))
