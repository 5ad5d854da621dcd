"""Makes report.html, which shows how well a model does on a split and where it fails."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from capera_jax.annotations.records import Event, Example
from capera_jax.config.privacy import without_private_paths
from capera_jax.config.reading import flat_fields
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item, Layout
from capera_jax.evaluation import summary
from capera_jax.evaluation.learning_curves import curves, read_rows
from capera_jax.evaluation.memory_maps import memory_maps
from capera_jax.evaluation.paper_scores import comparable_scores
from capera_jax.inference.model import LoadedModel
from capera_jax.metrics.corpus import TINY_SET
from capera_jax.metrics.dense import EVENT_METRICS, EventsByVideo, detection
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.nn.variables import Variables
from capera_jax.pages.axes import Timeline, timeline
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import Strip, event_strip

EXAMPLES = 4  # The page shows this many random captions, and as many of the best and the worst.
TIMELINES = 5  # It shows the found events of this many videos.


class ScoredCaption(NamedTuple):
    """The model's caption of one event, with its CIDEr-D and the event's classes."""

    item: Item
    example: Example
    event: Event
    caption: str
    cider: float
    labels: Sequence[str]


class VideoTimelines(NamedTuple):
    """One video's true events and found events, each with a timeline under its title."""

    id: str
    f1: float
    events: dict[str, list[Event]]
    timelines: dict[str, Timeline]


def report_page(
    loaded: LoadedModel,
    variables: Variables,
    dataset: Dataset,
    layout: Layout,
    scores: Mapping[str, Any],
    results: Sequence[tuple[Prediction, float, Sequence[str]]],
    found: EventsByVideo,
) -> str:
    """Returns the report's HTML.

    `results` has each prediction in the layout's order, with its CIDEr-D and its classes.
    `found` has the events that a localiser found, and may be empty.
    """
    settings = scores["settings"]
    split = dataset.splits[settings["split"]]
    items = [item for item in layout.items for _ in item.events]
    captions = [
        ScoredCaption(item, split.examples[item.index], p.event, p.caption, cider, labels)
        for item, (p, cider, labels) in zip(items, results, strict=True)
    ]
    listed_videos = len({item.index for item in layout.items}) + scores["left_out"]
    history = read_rows(loaded.workdir.path) if loaded.workdir else []

    def strip(scored: ScoredCaption) -> Strip:
        media = None if dataset.feature_width else split.media(scored.item.index)
        return event_strip(media, scored.example.id, scored.event.start, scored.event.end)

    return render(
        __package__,
        "report.html",
        metrics=METRICS,
        event_metrics=EVENT_METRICS,
        tiny_set=TINY_SET,
        summary=summary,
        scores=scores,
        paper=comparable_scores(loaded.family, settings["data"], settings["split"], listed_videos),
        curves=curves(history, settings["step"]),
        captions=captions,
        examples=_examples(captions),
        strip_of=strip,
        memory_maps=memory_maps(loaded.family, variables, layout, split.examples),
        found_videos=_video_timelines(found, captions),
        fields=flat_fields(without_private_paths(loaded.settings)),
    )


def _examples(captions: Sequence[ScoredCaption]) -> dict[str, list[ScoredCaption]]:
    """Chooses the captions to show. Every model gets the same random ones, whatever it scores."""
    count = min(EXAMPLES, math.ceil(len(captions) / 3))
    drawn = sorted(random.Random(0).sample(range(len(captions)), count))
    ranked = sorted(captions, key=lambda scored: -scored.cider)
    return {
        "Random": [captions[index] for index in drawn],
        "Best": ranked[:count],
        "Worst": ranked[count:][::-1][:count],
    }


def _video_timelines(
    found: EventsByVideo, captions: Sequence[ScoredCaption]
) -> list[VideoTimelines]:
    """Returns the timelines of a few videos, evenly spaced from the best F1 to the worst."""
    durations = {scored.example.id: scored.example.duration for scored in captions}
    true = defaultdict(list)
    for scored in captions:  # These events have an end even where the example's have none.
        true[scored.example.id].append(scored.event)
    f1 = {id: 100 * detection(found, [{id: true[id]}])["f1"] for id in found if id in true}
    ranked = sorted(f1, key=lambda id: -f1[id])
    shown_ranks = {round(step * (len(ranked) - 1) / (TIMELINES - 1)) for step in range(TIMELINES)}
    videos = []
    for id in (id for rank, id in enumerate(ranked) if rank in shown_ranks):
        events = {"True": true[id], "Found": list(found[id])}
        end = max(durations[id], *(event.end for event in [*true[id], *found[id]]))
        spans = {title: [(e.start, e.end) for e in group] for title, group in events.items()}
        timelines = {title: timeline(group, end) for title, group in spans.items()}
        videos.append(VideoTimelines(id, f1[id], events, timelines))
    return videos
