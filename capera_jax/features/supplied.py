"""Inputs from features that someone else computed. Their rows are equal slices of time."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Example
from capera_jax.annotations.segments import Span
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Item, Reader, clip_items, video_items
from capera_jax.data.lazy import Lazy
from capera_jax.errors import InputError, MediaError
from capera_jax.events import changes
from capera_jax.media.feature_files import read_features
from capera_jax.media.finding import FEATURE_SUFFIXES, find_media
from capera_jax.media.sampling import event_rows

Rows = Float[np.ndarray, "rows width"]


class TimedRows(NamedTuple):
    rows: Rows
    duration: float


@dataclass(frozen=True)
class Supplied:
    width: int
    frames: int  # The rows in a clip.
    fps: float  # A row lasts stride / fps seconds, where nothing states the duration.
    stride: int
    per_frame = True

    @property
    def blank_clip(self) -> Rows:
        return np.zeros((self.frames, self.width), np.float32)

    def find(self, paths: Sequence[Path]) -> list[Path]:
        found = find_media(paths, FEATURE_SUFFIXES)
        if not any(path.suffix.lower() in FEATURE_SUFFIXES for path in found):
            raise InputError(
                "This model was trained on supplied features, so it cannot read video.\n"
                f"Give .npy files of shape (rows, {self.width}), or .npz, made as those were."
            )
        return found

    def open(
        self, path: Path, array: np.ndarray | None, fps: float, duration: float | None
    ) -> contextlib.nullcontext[TimedRows]:
        rows = read_features(path) if array is None else np.atleast_2d(array)
        numeric = rows.ndim == 2 and rows.size and rows.dtype.kind in "fiu"
        if not (numeric and np.isfinite(rows).all()):
            raise MediaError(
                f"{path}: this model was trained on supplied features, so give finite numbers of "
                f"shape (rows, {self.width})."
            )
        if rows.shape[1] != self.width:
            raise MediaError(
                f"{path}: its features have width {rows.shape[1]}, and this model was trained "
                f"on width {self.width}."
            )
        duration = duration or self._seconds(len(rows))
        return contextlib.nullcontext(TimedRows(np.asarray(rows, np.float32), duration))

    def changes(self, footage: TimedRows, longest: float) -> Iterator[Span]:
        return changes.events(footage.rows, len(footage.rows), footage.duration, longest)

    def is_blank(self, footage: TimedRows, span: Span) -> bool:
        return False  # Features do not tell.

    def clips(self, footage: TimedRows, spans: Sequence[Span]) -> Generator[Rows, None, None]:
        return (self._clip(footage, *span) for span in spans)

    read_clips = clips

    def encode_clips(self, clips: Iterable[Rows]) -> Iterator[Rows]:
        return iter(clips)

    def count_rows(self, footage: TimedRows) -> int:
        return len(footage.rows)

    def rows(self, footage: TimedRows, pieces: Sequence[range]) -> Generator[Rows, None, None]:
        return (footage.rows[piece] for piece in pieces)

    def hold(self, footage: TimedRows, rows: range) -> Rows:
        return footage.rows[rows]

    def stored_clips(self, dataset: Dataset, split: str) -> Clips:
        stored = dataset.splits[split]
        examples = self.examples(dataset, split)

        def read(item: Item) -> Rows:
            footage = TimedRows(stored.features(item.index), examples[item.index].duration)
            return self._clip(footage, item.events[0].start, item.events[0].end)

        return Clips(clip_items(examples, stored.event_counts), read)

    def stored_rows(self, dataset: Dataset, split: str) -> tuple[Sequence[Item], Reader]:
        stored = dataset.splits[split]
        items = video_items(self.examples(dataset, split), Lazy(stored.rows, range(len(stored))))
        return items, lambda item: stored.features(item.index)

    def _seconds(self, rows: int) -> float:
        return rows * self.stride / self.fps

    def _clip(self, footage: TimedRows, start: float, end: float) -> Rows:
        """The rows at the middles of equal parts of the span, as with a video's frames."""
        touched = event_rows(start, end, footage.duration, len(footage.rows))
        middles = (np.arange(self.frames) + 0.5) * len(touched) / self.frames
        return footage.rows[touched.start + middles.astype(int)]

    def examples(self, dataset: Dataset, split: str) -> Sequence[Example]:
        """A folder states no durations, and an event of a whole file ends at 0 there."""
        stored = dataset.splits[split]

        def timed(index: int) -> Example:
            example = stored.examples[index]
            if example.duration:
                return example
            duration = self._seconds(stored.rows(index))
            if (start := example.events[-1].start) > duration:
                raise InputError(
                    f"{example.id} lasts {duration:g} s, but an event is at {start:g} s. Set "
                    "data.stride and data.fps so that stride / fps is the seconds in a row."
                )
            events = (replace(e, end=min(e.end or duration, duration)) for e in example.events)
            return replace(example, duration=duration, events=tuple(events))

        examples = Lazy(timed, range(len(stored)))
        # Going through all of them once finds a late event before training, and not during it.
        dataset.derived.value("timed", lambda: len(list(examples)), split, self.fps, self.stride)
        return examples
