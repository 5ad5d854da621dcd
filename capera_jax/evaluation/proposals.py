"""A split with the events that a localiser finds in it, or with equal windows in their place."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from capera_jax.annotations.records import Event, Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.timelines import WholeVideos
from capera_jax.inference.localising import EventLocaliser
from capera_jax.media.spans import Span, equal_parts
from capera_jax.models.localiser.timelines import VideoSection
from capera_jax.nn.variables import Variables
from capera_jax.storage import files

FoundEvents = Mapping[int, Sequence[Span]]  # By the example's place in its split.


def find(finder: EventLocaliser, variables: Variables, videos: WholeVideos) -> FoundEvents:
    def stretches() -> Iterator[tuple[int, VideoSection]]:
        for item in videos.items:
            rows, duration = videos.read(item), videos.examples[item.index].duration
            for own, span in finder.divide(variables, len(rows), duration):
                yield item.index, VideoSection(rows[own], *span)

    owners, inputs = itertools.tee(stretches())
    found: dict[int, list[Span]] = {}
    events = finder.events(variables, (stretch for _, stretch in inputs))
    for (index, _), spans in zip(owners, events, strict=True):
        found.setdefault(index, []).extend(spans)
    return found


def with_events(dataset: Dataset, split: str, found: FoundEvents) -> Dataset:
    """Its events are the found ones, so that any family lays them out as it does true ones."""
    events = {i: tuple(Event(*span, ()) for span in spans) for i, spans in found.items()}
    return replace(
        dataset,
        splits=dataset.splits | {split: dataset.splits[split].with_events(events)},
        left_out={name: list(ids) for name, ids in dataset.left_out.items()},
        derived=dataset.derived.of(files.digest(list(found.items()))),
    )


def fit_windows(training: Sequence[Example]) -> Callable[[float], list[Span]]:
    """The blind baseline: equal windows, whose number is a straight line in the duration."""
    durations, counts = np.array([(video.duration, len(video.events)) for video in training]).T
    mean = durations.mean()
    (slope,), *_ = np.linalg.lstsq((durations - mean)[:, None], counts)

    def windows(duration: float) -> list[Span]:
        count = counts.mean() + slope * (duration - mean)
        return equal_parts(duration, round(np.clip(count, 1, counts.max())))

    return windows
