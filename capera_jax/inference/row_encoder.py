"""Runs a model that goes through a whole video row by row: its encoder, and any localiser."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from capera_jax.inference import events
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.predictor import Context
from capera_jax.media.feature_files import FeatureRows
from capera_jax.media.sampling import WINDOWS_AT_ONCE, event_rows, split_range
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameRequest
from capera_jax.models.lanes import empty_lanes
from capera_jax.models.localiser.timelines import VideoSection
from capera_jax.nn.variables import Variables


@dataclass(frozen=True, eq=False)
class RowEncoder:
    """Encodes a file's events in order, and keeps the model's memory in the footage's state."""

    loaded: LoadedModel
    variables: Variables
    source: Any  # It is the `VideoSource` or `FeatureSource` that reads the rows.

    def frames(self, footage: Any, span: Span) -> Iterable[FrameRequest]:
        """Returns the frames that `encode` will ask for."""
        is_computed = VideoSection in footage.state
        return () if is_computed else self.source.row_frames(self._pieces(footage, span))

    def encode(self, footage: Any, span: Span) -> Context:
        """Encodes an event a piece at a time in the first lane, so that memory use stays level."""
        family: Any = self.loaded.family
        predictor, state = self.loaded.predictor, footage.state
        if self not in state:
            state[self] = family.first_carry(predictor.shards)
        for number, features in enumerate(self._steps(footage, span)):
            lanes = empty_lanes(predictor.shards, WINDOWS_AT_ONCE, 1, family.feature_width)
            lanes.features[0, : len(features)] = features
            lanes.valid[0, : len(features)] = True
            lanes.event_start[0, 0] = number == 0
            lanes.ends[0, 0] = len(features) - 1
            contexts, state[self] = predictor.encode(self.variables, lanes, state[self])
        return contexts[0]

    def localise(self, footage: Any, foresee: events.Foresee) -> Iterator[Span]:
        """Yields the events that the localiser finds, a section of the video at a time."""
        finder, count = self.loaded.finder, self.source.count_rows(footage)
        assert finder
        for rows, span in finder.divide(self.variables, count, footage.duration):
            parts = split_range(rows, WINDOWS_AT_ONCE)
            footage.expect(self.source.row_frames(parts))
            features = np.concatenate(list(self.source.rows(footage, parts)))
            footage.state[VideoSection] = rows, features
            [spans] = finder.events(self.variables, [VideoSection(features, *span)])
            yield from events.in_turn(spans, foresee)

    def _steps(self, footage: Any, span: Span) -> Iterator[FeatureRows]:
        """Yields the encoder's steps for an event, in pieces: its rows, or their pooled means."""
        family: Any = self.loaded.family
        pieces = self._pieces(footage, span)
        rows = self._rows(footage, pieces)
        if not family.pooling:
            return rows
        steps = family.pooling(rows, sum(map(len, pieces)))
        return (steps[piece] for piece in split_range(range(len(steps)), WINDOWS_AT_ONCE))

    def _pieces(self, footage: Any, span: Span) -> list[range]:
        rows = event_rows(*span, footage.duration, self.source.count_rows(footage))
        return split_range(rows, WINDOWS_AT_ONCE)

    def _rows(self, footage: Any, wanted: Sequence[range]) -> Iterator[FeatureRows]:
        """Takes the rows from those that the localiser has just read, where it can."""
        known, features = footage.state.get(VideoSection, (range(0), None))
        if wanted[0][0] in known and wanted[-1][-1] in known:
            return (features[np.array(piece) - known.start] for piece in wanted)
        return self.source.rows(footage, wanted)
