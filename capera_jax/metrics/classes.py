"""Breaks CIDEr-D down by the class of each clip."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float


def by_class(
    labels: Sequence[Sequence[str]], ciders: Mapping[str, Float[np.ndarray, " captions"]]
) -> dict[str, Any]:
    """Returns the `classes` from the best to the worst and their `class_mean`, if there are two.

    `labels` gives the classes of each caption, which counts in every one of them. Captions with
    none form a last row, whose label is None and which is left out of the mean. The first of the
    `ciders` decides the order.
    """
    members: dict[str | None, list[int]] = defaultdict(list)
    for caption, own in enumerate(labels):
        for label in own:
            members[label].append(caption)
        if not own:
            members[None].append(caption)
    if len(members) < 2:
        return {}
    rows: list[dict[str, Any]] = [
        {"label": label, "count": len(captions)}
        | {name: float(scores[captions].mean()) for name, scores in ciders.items()}
        for label, captions in members.items()
    ]
    first = next(iter(ciders))
    rows.sort(key=lambda row: (row["label"] is None, -row[first], row["label"]))
    labelled = [row for row in rows if row["label"] is not None]
    mean = {name: statistics.fmean(row[name] for row in labelled) for name in ciders}
    return {"classes": rows, "class_mean": {"classes": len(labelled)} | mean}
