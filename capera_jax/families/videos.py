"""What families share whose encoder goes through whole videos, from event to event."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveInt

from capera_jax.annotations.records import Event
from capera_jax.annotations.segments import Span
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item, Reader, Videos, empty_lanes
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family, Stream
from capera_jax.media.sampling import WINDOWS_AT_ONCE, event_rows, pieces
from capera_jax.settings import FamilyOptions, Ignored, ignored_if

TYPICAL_EVENTS, TYPICAL_STEPS = 4, 135  # About ActivityNet's averages, for a video and an event.


class VideoOptions(FamilyOptions):
    adjustable: ClassVar[tuple[str, ...]] = ("videos_per_lane",)

    videos_per_lane: PositiveInt = 8


class VideoFamily(Family):
    """The encoder reads `Lanes`. A subclass writes `encoder` and `first_carry`."""

    def check(self) -> None:
        encoder, flag = self.settings.encoder, f"{self.group}.enabled"
        refuse_if(not encoder.frozen, f"{flag} reads features, so it needs encoder.frozen=True.")
        refuse_if(encoder.centre, f"encoder.centre is for clips, so it cannot go with {flag}.")

    def ignored_fields(self) -> Ignored:
        ignored = super().ignored_fields()
        ignored |= ignored_if(
            True,
            "encoder.noise temporal.*",
            f"it is for models of clips, and {self.group}.enabled reads whole videos",
        )
        return ignored | ignored_if(
            self.parts.provenance.feature_width,
            "data.frames",
            f"{self.group}.enabled reads every row of the supplied features",
        )

    @abstractmethod
    def first_carry(self, shards: int) -> Any: ...

    def layout(self, dataset: Dataset, split: str) -> Videos:
        return self._videos(*self.parts.inputs.stored_rows(dataset, split))

    def blank_layout(self) -> Videos:
        events, spans = [Event(0, 1, ("",))], [range(TYPICAL_STEPS)]
        video = Item(0, tuple(events * TYPICAL_EVENTS), tuple(spans * TYPICAL_EVENTS))
        return self._videos([video], lambda item: np.zeros((TYPICAL_STEPS, self.feature_width)))

    def stream(self, footage: Any, spans: Sequence[Span], shards: int) -> Stream:
        """A piece of an event at a time, in the first lane, so that memory use stays level."""
        inputs = self.parts.inputs
        rows = (event_rows(*span, footage.duration, inputs.count_rows(footage)) for span in spans)
        events = [pieces(touched, WINDOWS_AT_ONCE) for touched in rows]
        with contextlib.closing(inputs.rows(footage, list(itertools.chain(*events)))) as features:
            for event in events:
                for piece in event:
                    lanes = empty_lanes(shards, WINDOWS_AT_ONCE, 1, self.feature_width)
                    lanes.features[0, : len(piece)] = next(features)
                    lanes.valid[0, : len(piece)] = True
                    lanes.event_start[0, 0] = piece == event[0]
                    lanes.ends[0, 0] = len(piece) - 1
                    yield lanes, [0] if piece == event[-1] else []

    @property
    def feature_width(self) -> int:
        return self.parts.row_width

    def _videos(self, items: Sequence[Item], read: Reader) -> Videos:
        return Videos(items, read, self.feature_width, self.options.videos_per_lane)
