"""Proposes the events of a split's videos, with a localiser or as equal windows."""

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

Proposals = Mapping[int, Sequence[Span]]  # The key is the example's index in its split.


def propose_events(
    localiser: EventLocaliser, variables: Variables, videos: WholeVideos
) -> Proposals:
    """Runs the localiser on each video, a section at a time, and returns the spans it finds."""

    def sections() -> Iterator[tuple[int, VideoSection]]:
        for item in videos.items:
            rows, duration = videos.read(item), videos.examples[item.index].duration
            for row_range, span in localiser.divide(variables, len(rows), duration):
                yield item.index, VideoSection(rows[row_range], *span)

    for_indices, inputs = itertools.tee(sections())
    found: dict[int, list[Span]] = {}
    events = localiser.events(variables, (section for _, section in inputs))
    for (index, _), spans in zip(for_indices, events, strict=True):
        found.setdefault(index, []).extend(spans)
    return found


def with_events(dataset: Dataset, split: str, found: Proposals) -> Dataset:
    """Returns the data set with the proposed events in place of a split's true ones."""
    events = {i: tuple(Event(*span, ()) for span in spans) for i, spans in found.items()}
    return replace(
        dataset,
        splits=dataset.splits | {split: dataset.splits[split].with_events(events)},
        left_out={name: list(ids) for name, ids in dataset.left_out.items()},
        cache=dataset.cache.scoped(files.digest(list(found.items()))),
    )


def fit_windows(training: Sequence[Example]) -> Callable[[float], list[Span]]:
    """Fits the blind baseline, which cuts a video into equal windows.

    The number of windows is a linear function of the duration, fitted by least squares.
    """
    durations, counts = np.array([(video.duration, len(video.events)) for video in training]).T
    mean = durations.mean()
    (slope,), *_ = np.linalg.lstsq((durations - mean)[:, None], counts)

    def windows(duration: float) -> list[Span]:
        count = counts.mean() + slope * (duration - mean)
        return equal_parts(duration, round(np.clip(count, 1, counts.max())))

    return windows
