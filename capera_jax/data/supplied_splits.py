"""A model's inputs from features that someone else computed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Item, ItemReader, clip_items, video_items
from capera_jax.data.lazy import LazySequence
from capera_jax.errors import InputError
from capera_jax.families.inputs import FeatureInputs
from capera_jax.media.feature_files import TimedFeatures


@dataclass(frozen=True)
class SuppliedSplit:
    """Reads the features that came with a split. It has the methods of a `DecodedSplit`."""

    inputs: FeatureInputs
    dataset: Dataset
    split: str

    @cached_property
    def examples(self) -> Sequence[Example]:
        """The split's videos. One that states no duration gets that of its rows."""
        stored = self.dataset.splits[self.split]

        def timed(index: int) -> Example:
            example = stored.examples[index]
            if example.duration:
                return example
            duration = self.inputs.seconds(stored.rows(index))
            if (start := example.events[-1].start) > duration:
                raise InputError(
                    f"{example.id} lasts {duration:g} s, but an event is at {start:g} s. Set "
                    "data.stride and data.fps so that stride / fps is the seconds in a row."
                )
            # An event that covers the whole file is stored with an end of 0.
            events = (replace(e, end=min(e.end or duration, duration)) for e in example.events)
            return replace(example, duration=duration, events=tuple(events))

        examples = LazySequence(timed, range(len(stored)))
        # Going through all of them once finds a late event before training, and not during it.
        row_seconds = self.inputs.seconds(1)
        self.dataset.cache.value("timed", lambda: len(list(examples)), self.split, row_seconds)
        return examples

    def clips(self) -> Clips:
        """Returns each event as a clip of rows that are spread evenly over it."""
        stored, examples = self.dataset.splits[self.split], self.examples

        def read(item: Item) -> Float[np.ndarray, "frames width"]:
            features = TimedFeatures(stored.features(item.index), examples[item.index].duration)
            return self.inputs.clip(features, item.events[0].start, item.events[0].end)

        return Clips(clip_items(examples, stored.event_counts), read)

    def videos(self) -> tuple[Sequence[Item], ItemReader]:
        """Returns an item for each video, and the reader of its rows of features."""
        stored = self.dataset.splits[self.split]
        items = video_items(self.examples, LazySequence(stored.rows, range(len(stored))))
        return items, lambda item: stored.features(item.index)
