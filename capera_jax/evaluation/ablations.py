"""Takes time out of a model's inputs: it freezes or shuffles the frames, or wipes the memory."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from capera_jax.data.datasets import Dataset
from capera_jax.data.decoded_splits import DecodedSplit
from capera_jax.data.family_data import split_layout, split_reader
from capera_jax.data.frame_orders import FrameOrder
from capera_jax.data.layouts import Clips, Item, Layout, Videos
from capera_jax.errors import first_few, refuse_if
from capera_jax.evaluation.summary import ABLATIONS
from capera_jax.families.clips import ClipFamily
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.families.text_only import TextOnlyFamily
from capera_jax.families.videos import VideoFamily
from capera_jax.models.backbone import Backbone

ALL = "all"
Asked = str | Iterable[str] | None  # It is a list of names, or one text with commas between them.
log = logging.getLogger(__name__)


def ablation_names(asked: Asked) -> list[str]:
    """Returns the names that were asked for, and refuses any that is unknown."""
    parts = [asked] if isinstance(asked, str) else list(asked or ())
    names = [name.strip() for part in parts for name in str(part).split(",") if name.strip()]
    unknown = [name for name in names if name not in (*ABLATIONS, ALL)]
    refuse_if(
        unknown,
        f"There is no ablation {first_few(unknown)}. Choose from {', '.join(ABLATIONS)} and {ALL}.",
    )
    return names


def applicable(
    names: Sequence[str], family: Family, dataset: Dataset | None = None, split: str = ""
) -> list[str]:
    """Returns the ablations to run, and refuses one that was named and cannot apply.

    Call it before the data is opened, and again with the data.
    """
    obstacles = {}
    for name in ABLATIONS if ALL in names else names:
        obstacles[name] = _model_obstacle(name, family)
        if dataset and not obstacles[name]:
            obstacles[name] = _data_obstacle(name, dataset, split)
    chosen = [name for name, obstacle in obstacles.items() if not obstacle]
    reasons = {
        name: f"The ablation {name} does not apply, since {obstacle}."
        for name, obstacle in obstacles.items()
        if obstacle
    }
    refused = [reason for name, reason in reasons.items() if name in names or not chosen]
    refuse_if(refused, "\n".join(refused))
    for reason in reasons.values() if dataset else ():
        log.info("%s", reason)
    return chosen


def _model_obstacle(name: str, family: Family) -> str:
    """Returns why an ablation could change nothing for this model, or an empty text."""
    known = map(split_layout.dispatch, (ClipFamily, TextOnlyFamily, VideoFamily, DncFamily))
    if split_layout.dispatch(type(family)) not in known:
        return "this model's family lays out its inputs in a way of its own"
    if name == "shuffled" and _averages_each_event(family):
        return "this model reads only the mean of an event, which has no order"
    if isinstance(family, VideoFamily):
        forgets = name == "memory" and not getattr(family.options, "context", True)
        return f"this model was trained with {family.group}.context=False" if forgets else ""
    if name == "memory":
        return "this model captions each event by itself, and has no memory"
    return "this model sees one frame of each clip" if family.settings.data.frames == 1 else ""


def _averages_each_event(family: Family) -> bool:
    pooling = family.pooling if isinstance(family, VideoFamily) else None
    return isinstance(family, TextOnlyFamily) or bool(pooling and pooling.steps == 1)


def _data_obstacle(name: str, dataset: Dataset, split: str) -> str:
    """Returns why an ablation could change nothing in this split, or an empty text."""
    stored = dataset.splits[split]
    if name == "memory":
        return f"no {split} video has a second event" if stored.event_counts.max() < 2 else ""
    if dataset.feature_width:
        is_still = all(stored.rows(index) == 1 for index in range(len(stored)))
        return f"each {split} video has one row of features" if is_still else ""
    is_still = all(event.start == event.end for event in stored.events())
    return f"the {split} split holds only photos" if is_still else ""


def ablated_layout(
    name: str, layout: Layout, family: Family, dataset: Dataset, split: str
) -> Layout:
    """Returns a layout with the same items, whose inputs have undergone the ablation."""
    if name == "memory":
        return replace(cast(Videos, layout), wipe=True)
    order, examples = FrameOrder(frozen=name == "frozen"), dataset.splits[split].examples

    def row_order(item: Item, number: int) -> np.ndarray:
        return order(examples[item.index], item.events[number], len(item.spans[number]))

    if isinstance(layout, Videos):
        return replace(layout, row_order=row_order)
    clips, reader = cast(Clips, layout), split_reader(family, dataset, split)
    if isinstance(reader, DecodedSplit) and _caches_mixed_frames(family):
        return replace(clips, read=replace(reader, frame_order=order).clips().read)
    frames = family.settings.data.frames

    def read(item: Item) -> np.ndarray:
        clip, places = clips.read(item), order(examples[item.index], item.events[0], frames)
        return clip.reshape(frames, -1)[places].reshape(clip.shape)

    return replace(clips, read=read)


def _caches_mixed_frames(family: Family) -> bool:
    """Returns whether a frozen backbone sees whole clips, so that it must encode them again."""
    module = family.components.backbone
    is_per_frame = isinstance(module, Backbone) and module.per_frame
    is_apart = is_per_frame or getattr(module, "frames_apart", False)
    return bool(family.components.frozen) and not is_apart
