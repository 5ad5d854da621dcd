"""Each caption's own score, and what follows from it: classes, and examples worth a look."""

import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capera_jax.annotations.records import Event, Example
from capera_jax.data.layouts import Item

SHOWN = 4  # Examples of each kind.


class Result(NamedTuple):
    item: Item
    example: Example
    event: Event
    caption: str
    cider: float
    blind: float | None  # What the blind baseline's sentence scores here.


class ClassScore(NamedTuple):
    label: str
    captions: int
    cider: float
    blind: float | None


def results_of(
    examples: Sequence[Example],
    items: Sequence[Item],
    captions: Sequence[str],
    ciders: Sequence[float],
    blind: Sequence[float] = (),
) -> list[Result]:
    """With a caption and its CIDEr-D for each of the items' events, and perhaps the baseline's."""
    events = [(item, event) for item in items for event in item.events]
    rows = itertools.zip_longest(events, captions, ciders, blind)
    return [
        Result(item, examples[item.index], event, caption, cider, baseline)
        for (item, event), caption, cider, baseline in rows
    ]


def by_class(results: Sequence[Result]) -> list[ClassScore]:
    """The best first. Empty unless there are several classes."""
    members = defaultdict(list)
    for result in results:
        members[result.example.label].append(result)
    classes = []
    for label, group in members.items():
        blind = [result.blind for result in group if result.blind is not None]
        cider = statistics.fmean(result.cider for result in group)
        classes.append(
            ClassScore(label, len(group), cider, statistics.fmean(blind) if blind else None)
        )
    return sorted(classes, key=lambda row: (-row.cider, row.label)) if len(classes) > 1 else []


def showcase(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The random ones are drawn from all, so that two models show the same."""
    count = min(SHOWN, math.ceil(len(results) / 3))
    drawn = set(random.Random(0).sample(range(len(results)), count))
    ranked = sorted(results, key=lambda result: -result.cider)
    groups = {
        "Random": [results[place] for place in sorted(drawn)],
        "Best": ranked[:count],
        "Worst": ranked[count:][::-1][:count],
    }
    return {title: group for title, group in groups.items() if group}
