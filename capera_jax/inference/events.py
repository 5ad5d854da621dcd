"""The ways in which the pipeline divides footage into events, when no model is needed for it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from capera_jax.inference.pipeline import EventFinder
from capera_jax.media import shots
from capera_jax.media.spans import Span, windows
from capera_jax.media.stream import FrameStream

Foresee = Callable[[Iterable[Span]], None]
FORESEEN_EVENTS = 3  # The search for shots reads two of the longest events ahead, and a bit more.


def in_turn(spans: Sequence[Span], foresee: Foresee) -> Iterator[Span]:
    """Yields spans that are known. Each is foreseen with the next, which may share its frames."""
    for number, span in enumerate(spans):
        foresee(spans[number : number + 2])
        yield span


def listed(spans: Sequence[Span]) -> EventFinder:
    """Takes these spans as they are."""
    return lambda footage, foresee: in_turn(spans, foresee)


def in_windows(seconds: float) -> EventFinder:
    """Takes equal windows of about this length, or with 0 the whole file."""
    return lambda footage, foresee: in_turn(windows(footage.duration, seconds), foresee)


def at_shots(longest: float) -> EventFinder:
    """Finds cuts and changes of scene. Until one is seen, the scene is foreseen to go on."""

    def find(video: FrameStream, foresee: Foresee) -> Iterator[Span]:
        def likely_after(start: float) -> Iterator[Span]:
            unchanging = shots.events_if_unchanging(video.duration, longest, start)
            return itertools.islice(unchanging, FORESEEN_EVENTS)

        foresee(likely_after(0))
        for span in shots.events(video, longest):
            foresee([span, *likely_after(span[1])])
            yield span

    return find
