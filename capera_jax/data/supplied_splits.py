"""Inputs from features that someone else computed. Their rows are equal slices of time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
class SuppliedSplits:
    """Reads the features that came with a data set as a model's inputs."""

    inputs: FeatureInputs

    def stored_clips(self, dataset: Dataset, split: str) -> Clips:
        stored = dataset.splits[split]
        examples = self.examples(dataset, split)

        def read(item: Item) -> Float[np.ndarray, "frames width"]:
            footage = TimedFeatures(stored.features(item.index), examples[item.index].duration)
            return self.inputs.clip(footage, item.events[0].start, item.events[0].end)

        return Clips(clip_items(examples, stored.event_counts), read)

    def stored_rows(self, dataset: Dataset, split: str) -> tuple[Sequence[Item], ItemReader]:
        stored = dataset.splits[split]
        items = video_items(
            self.examples(dataset, split), LazySequence(stored.rows, range(len(stored)))
        )
        return items, lambda item: stored.features(item.index)

    def examples(self, dataset: Dataset, split: str) -> Sequence[Example]:
        """A folder states no durations, and an event of a whole file ends at 0 there."""
        stored = dataset.splits[split]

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
            events = (replace(e, end=min(e.end or duration, duration)) for e in example.events)
            return replace(example, duration=duration, events=tuple(events))

        examples = LazySequence(timed, range(len(stored)))
        # Going through all of them once finds a late event before training, and not during it.
        dataset.derived.value(
            "timed", lambda: len(list(examples)), split, self.inputs.fps, self.inputs.stride
        )
        return examples
