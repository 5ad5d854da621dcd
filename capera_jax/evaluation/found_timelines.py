"""The events that a model found, beside the true ones."""

from collections.abc import Sequence
from typing import NamedTuple

from capera_jax.annotations.records import Event
from capera_jax.evaluation.results import Result
from capera_jax.metrics.dense import EventsByVideo, detection
from capera_jax.pages.axes import Timeline, timeline

SHOWN = 5


class Track(NamedTuple):
    events: Sequence[Event]
    timeline: Timeline


class Comparison(NamedTuple):
    id: str
    f1: float
    tracks: dict[str, Track]  # By title.


def compare(found: EventsByVideo, results: Sequence[Result]) -> list[Comparison]:
    """Videos at even steps of their rank, from the best F1 to the worst."""
    examples = {result.example.id: result.example for result in results}
    true: dict[str, list[Event]] = {}  # A result's event has its end, if the example's is open.
    for result in results:
        true.setdefault(result.example.id, []).append(result.event)
    scores = {id: 100 * detection(found, [{id: true[id]}])["f1"] for id in found if id in true}
    ranked = sorted(scores, key=lambda id: -scores[id])
    places = {round(step * (len(ranked) - 1) / (SHOWN - 1)) for step in range(SHOWN)}

    def comparison(id: str) -> Comparison:
        both = {"True": true[id], "Found": found[id]}
        end = max(examples[id].duration, *(e.end for events in both.values() for e in events))
        tracks = {
            title: Track(events, timeline([(e.start, e.end) for e in events], end))
            for title, events in both.items()
        }
        return Comparison(id, scores[id], tracks)

    return [comparison(id) for place, id in enumerate(ranked) if place in places]
