"""Lays out a data set for each family of models.

A family gets the layout of the nearest class that it inherits from, unless it registers its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, singledispatch

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event, Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.decoded_splits import KEPT_BYTES, DecodedSplit
from capera_jax.data.event_noise import EventNoise
from capera_jax.data.layouts import Clips, Item, ItemReader, Layout, Videos
from capera_jax.data.lazy import LazySequence
from capera_jax.data.sentences import Embedding, embed
from capera_jax.data.supplied_splits import SuppliedSplit
from capera_jax.data.timelines import SAMPLED_VIDEOS, WholeVideos
from capera_jax.families.clips import ClipFamily
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.families.inputs import VideoInputs
from capera_jax.families.text_only import TextOnlyFamily
from capera_jax.families.videos import VideoFamily
from capera_jax.models.dnc.pooling import LENGTH_COLUMNS

SAMPLED_CLIPS = 4096  # The features' mean and spread are measured on about this many clips.
TYPICAL_EVENTS, TYPICAL_STEPS = 4, 135  # About ActivityNet's averages, for a video and an event.


def split_reader(family: Family, dataset: Dataset, split: str) -> DecodedSplit | SuppliedSplit:
    """Returns the reader of a split's videos, or of its features, for this model."""
    inputs = family.components.inputs
    if isinstance(inputs, VideoInputs):
        return DecodedSplit(inputs, family.components, dataset, split)
    return SuppliedSplit(inputs, dataset, split)


@singledispatch
def split_layout(family: Family, dataset: Dataset, split: str) -> Layout:
    """Returns a split's items and their inputs. What the cache lacks is computed first."""
    raise NotImplementedError(f"No layout is registered for {type(family).__name__}.")


@split_layout.register
def _clips(family: ClipFamily, dataset: Dataset, split: str) -> Clips:
    clips = split_reader(family, dataset, split).clips()
    noise = family.settings.encoder.noise
    if not noise or family.fine_tuned or split != "train" or not clips.items:
        return clips
    return replace(clips, noise=partial(_shifted, noise * spread(sample_features(clips))))


@split_layout.register
def _whole_videos(family: VideoFamily, dataset: Dataset, split: str) -> Videos:
    videos = _in_lanes(family, *split_reader(family, dataset, split).videos())
    if not videos.pooling:
        return videos
    steps = int(dataset.splits[split].event_counts.sum()) * videos.pooling.steps
    return replace(videos, keep=steps * videos.width * np.float32().nbytes < KEPT_BYTES)


@split_layout.register
def _noisy_videos(family: DncFamily, dataset: Dataset, split: str) -> Videos:
    videos, fields = _whole_videos(family, dataset, split), family.settings.memory
    wipe = fields.wipe if fields.context else 0.0
    if split != "train" or not videos.items or not (fields.noise or fields.blend or wipe):
        return videos
    deviation = fields.noise * _pooled_spread(videos) if videos.pooling and fields.noise else 0.0
    return replace(videos, noise=EventNoise(deviation, fields.blend, wipe))


def _pooled_spread(videos: Videos) -> float:
    """Returns the spread of the pooled features of videos from all over a split."""
    sample = videos.items[:: math.ceil(len(videos.items) / SAMPLED_VIDEOS)]
    steps = np.concatenate([event for item in sample for event in videos.event_features(item)])
    return float(spread(steps[:, :-LENGTH_COLUMNS]))


@split_layout.register
def _captions_as_clips(family: TextOnlyFamily, dataset: Dataset, split: str) -> Clips:
    """Makes each training caption an item, whose own noisy embedding stands for the clip."""
    if split != "train":
        return _clips(family, dataset, split)
    items = [
        Item(index, (replace(event, captions=(caption,)),))
        for index, example in enumerate(dataset.splits[split].examples)
        for event in example.events
        for caption in event.captions
    ]

    def text(item: Item) -> str:
        return item.events[0].captions[0]

    components = family.components
    embeddings = embed(
        [text(item) for item in items], components.spec, components.dtype, components.cache_dir
    )
    return Clips(items, lambda item: embeddings[text(item)], partial(noisy, family.options.noise))


@singledispatch
def blank_layout(family: Family) -> Layout:
    """Returns one item of a typical size, whose inputs are zeros and whose captions are empty."""
    event = Event(0, 1, ("",) * family.settings.train.captions)
    return Clips([Item(0, (event,))], lambda item: family.blank_inputs()[0])


@blank_layout.register
def _blank_video(family: VideoFamily) -> Videos:
    events, spans = [Event(0, 1, ("",))], [range(TYPICAL_STEPS)]
    video = Item(0, tuple(events * TYPICAL_EVENTS), tuple(spans * TYPICAL_EVENTS))
    rows = np.zeros((TYPICAL_STEPS, family.components.row_width))
    return _in_lanes(family, [video], lambda item: rows)


def _in_lanes(family: VideoFamily, items: Sequence[Item], read: ItemReader) -> Videos:
    pooling, laid_out = family.pooling, items
    if pooling:
        steps = pooling.steps
        laid_out = LazySequence(lambda i: replace(items[i], event_steps=steps), range(len(items)))
    return Videos(laid_out, read, family.feature_width, family.options.videos_per_lane, pooling)


def localiser_videos(family: Family, dataset: Dataset, split: str) -> WholeVideos | None:
    """Returns what the model's localiser reads of a split, or None if it has no localiser."""
    if not family.components.localiser:
        return None
    reader, localiser = split_reader(family, dataset, split), family.settings.localiser
    items, read = reader.videos()
    return WholeVideos(
        examples=reader.examples,
        items=items,
        read=read,
        cells=localiser.cells,
        width=family.components.row_width,
        most_events=int(dataset.splits[split].event_counts.max(initial=1)),
        noise=localiser.noise,
        batch_size=localiser.batch_size,
    )


def blank_localiser_videos(family: Family) -> WholeVideos | None:
    """Returns one video of zeros for the model's localiser, or None if it has no localiser."""
    if not family.components.localiser:
        return None
    localiser, width = family.settings.localiser, family.components.row_width
    video = Example("", "", 1, (Event(0, 1, ()),))
    rows = np.zeros((localiser.cells, width), np.float32)
    items, size = [Item(0, video.events)], localiser.batch_size
    return WholeVideos([video], items, lambda _: rows, localiser.cells, width, 1, batch_size=size)


def sample_features(clips: Clips) -> Float[np.ndarray, "rows width"]:
    """Returns the tokens of clips from all over a split."""
    sample = clips.items[:: math.ceil(len(clips.items) / SAMPLED_CLIPS)]
    return np.concatenate([clips.read(item) for item in sample])


def spread(rows: Float[np.ndarray, "rows width"]) -> np.float32:
    """Returns the root of the features' mean variance."""
    return np.sqrt(rows.var(axis=0).mean())


def _shifted(
    deviation: np.float32, clip: Float[np.ndarray, "tokens width"], rng: np.random.Generator
) -> Float[np.ndarray, "tokens width"]:
    """Adds one noise vector to all tokens, since the model would average separate ones away."""
    return clip + deviation * rng.standard_normal(clip.shape[-1], np.float32)


def noisy(length: float, embedding: Embedding, rng: np.random.Generator) -> Embedding:
    """Adds noise of about this length to an embedding of length 1."""
    noise = rng.standard_normal(embedding.shape, np.float32)
    return embedding + length * embedding.size**-0.5 * noise
