"""The consecutive DNC: whole videos as rows of features, with a memory from event to event."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import PositiveInt

from capera_jax.annotations.records import Event
from capera_jax.annotations.segments import Span
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item, Layout, Reader, Videos, empty_lanes
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family, Stream
from capera_jax.media.sampling import WINDOWS_AT_ONCE, event_rows, pieces
from capera_jax.models.array_types import Variables
from capera_jax.models.dnc import Carry, DncEncoder
from capera_jax.report import accesses, paper
from capera_jax.report.results import Result
from capera_jax.settings import FamilyOptions, Rate

TYPICAL_EVENTS, TYPICAL_STEPS = 4, 135  # About ActivityNet's averages, for a video and an event.


class MemoryOptions(FamilyOptions):
    adjustable = ("videos_per_lane",)

    context: bool = True
    cross_gradients: bool = False
    normalise: bool = False
    controller: PositiveInt = 256
    slots: PositiveInt = 256
    slot_width: PositiveInt = 64
    read_heads: PositiveInt = 4
    dropout: Rate = 0.3
    videos_per_lane: PositiveInt = 8


class DncFamily(Family):
    group, Options = "memory", MemoryOptions

    def check(self) -> None:
        encoder = self.settings.encoder
        refuse_if(
            not encoder.frozen, "The DNC reads cached features, so it needs encoder.frozen=True."
        )
        refuse_if(encoder.centre, "encoder.centre is for clips. The DNC has memory.normalise.")

    def encoder(self) -> DncEncoder:
        fields = self.options.model_dump(exclude={"enabled", "videos_per_lane"})
        return DncEncoder(**fields, width=self.settings.decoder.width, dtype=self.parts.dtype)

    def layout(self, dataset: Dataset, split: str) -> Videos:
        return self._videos(*self.parts.inputs.stored_rows(dataset, split))

    def blank_layout(self) -> Videos:
        events, spans = [Event(0, 1, ("",))], [range(TYPICAL_STEPS)]
        video = Item(0, tuple(events * TYPICAL_EVENTS), tuple(spans * TYPICAL_EVENTS))
        return self._videos([video], lambda item: np.zeros((TYPICAL_STEPS, self._width)))

    def stream(self, footage: Any, spans: Sequence[Span], shards: int) -> Stream:
        """A piece of an event at a time, in the first lane, so that memory use stays level."""
        inputs = self.parts.inputs
        rows = (event_rows(*span, footage.duration, inputs.count_rows(footage)) for span in spans)
        events = [pieces(touched, WINDOWS_AT_ONCE) for touched in rows]
        with contextlib.closing(inputs.rows(footage, list(itertools.chain(*events)))) as features:
            for event in events:
                for piece in event:
                    lanes = empty_lanes(shards, WINDOWS_AT_ONCE, 1, self._width)
                    lanes.features[0, : len(piece)] = next(features)
                    lanes.valid[0, : len(piece)] = True
                    lanes.event_start[0, 0] = piece == event[0]
                    lanes.ends[0, 0] = len(piece) - 1
                    yield lanes, [0] if piece == event[-1] else []

    def first_carry(self, shards: int) -> Carry:
        return self.encoder().initial_carry(shards)

    def nearest_paper(self) -> paper.Paper:
        return paper.dnc("with context" if self.options.context else "without context")

    def stories(
        self, variables: Variables, layout: Layout, results: Sequence[Result]
    ) -> list[accesses.Story]:
        return accesses.stories(self.encoder(), variables["params"]["encoder"], layout, results)

    @property
    def _width(self) -> int:
        return self.parts.inputs.blank_clip.shape[-1]

    def _videos(self, items: Sequence[Item], read: Reader) -> Videos:
        return Videos(items, read, self._width, self.options.videos_per_lane)


FAMILY = DncFamily
