"""Takes time out of a model's inputs: it freezes or shuffles the frames, or wipes the memory."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from capera_jax.annotations.records import Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.decoded_splits import DecodedSplit
from capera_jax.data.family_data import split_layout, split_reader
from capera_jax.data.frame_orders import FrameOrder
from capera_jax.data.layouts import WHOLE, Clips, Item, Layout
from capera_jax.errors import first_few, refuse_if
from capera_jax.evaluation.summary import ABLATIONS
from capera_jax.families.clips import ClipFamily
from capera_jax.families.family import Family
from capera_jax.families.text_only import TextOnlyFamily
from capera_jax.families.videos import VideoFamily
from capera_jax.models.backbone import Backbone
from capera_jax.models.lanes import Lanes
from capera_jax.parallel.sharding import HostShard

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
    if isinstance(family, VideoFamily):
        forgets = name == "memory" and not getattr(family.options, "context", True)
        return f"this model was trained with {family.group}.context=False" if forgets else ""
    if name == "memory":
        return "this model captions each event by itself, and has no memory"
    if family.settings.data.frames == 1:
        return "this model sees one frame of each clip"
    known = [split_layout.dispatch(kind) for kind in (ClipFamily, TextOnlyFamily)]
    if split_layout.dispatch(type(family)) not in known:
        return "this model's family lays out its inputs in a way of its own"
    return ""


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
        return ChangedLanes(layout, _wipe_memory)
    order, examples = FrameOrder(frozen=name == "frozen"), dataset.splits[split].examples
    if isinstance(family, VideoFamily):
        return ChangedLanes(layout, _row_reordering(order, examples))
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


# It changes one event in place, given its lanes, its lane, its steps, its item and its number.
EventChange = Callable[[Lanes, int, slice, Item, int], None]


def _wipe_memory(lanes: Any, lane: int, steps: slice, item: Item, number: int) -> None:
    lanes.video_start[lane, steps.start] = True


def _row_reordering(order: FrameOrder, examples: Sequence[Example]) -> EventChange:
    def reorder(lanes: Any, lane: int, steps: slice, item: Item, number: int) -> None:
        rows = lanes.features[lane, steps]
        rows[:] = rows[order(examples[item.index], item.events[number], len(rows))]

    return reorder


@dataclass(frozen=True)
class ChangedLanes:
    """A layout of whole videos, in whose lanes each event is changed after they are filled."""

    plain: Layout
    change: EventChange

    @property
    def items(self) -> Sequence[Item]:
        """The plain layout's items."""
        return self.plain.items

    @property
    def decodes(self) -> bool:
        """Whether the plain layout decodes video."""
        return self.plain.decodes

    def rows(self, items: int, shards: int) -> int:
        """Returns the plain layout's number of lanes."""
        return self.plain.rows(items, shards)

    def need(self, items: Sequence[Item], rows: int) -> tuple[int, ...]:
        """Returns the plain layout's sizes."""
        return self.plain.need(items, rows)

    def fill(
        self,
        items: Sequence[Item],
        shape: Sequence[int],
        first_id: int = 0,
        rng: np.random.Generator | None = None,
        share: HostShard = WHOLE,
    ) -> tuple[Lanes, list[int]]:
        """Fills this host's lanes, and changes each event that lies in them."""
        lanes, places = self.plain.fill(items, shape, first_id, rng, share)
        lane_of_row = dict(zip(share.rows(shape[0]), itertools.count()))
        starts = [np.flatnonzero(flags) for flags in lanes.event_start]
        events = ((item, number) for item in items for number in range(len(item.events)))
        for (item, number), place in zip(events, places, strict=True):
            row, slot = divmod(place, lanes.ends.shape[1])
            if (lane := lane_of_row.get(row)) is not None:
                steps = slice(starts[lane][slot], lanes.ends[lane, slot] + 1)
                self.change(lanes, lane, steps, item, number)
        return lanes, places
