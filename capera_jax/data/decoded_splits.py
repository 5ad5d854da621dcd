"""A data set's videos as a model's inputs: frames, or a frozen backbone's features."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax.annotations.records import Event, Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.feature_cache import Extraction, FeatureCache
from capera_jax.data.frame_orders import FrameOrder
from capera_jax.data.layouts import Clips, Item, ItemReader, clip_items, video_items
from capera_jax.data.lazy import LazySequence
from capera_jax.errors import InputError
from capera_jax.families.components import Components
from capera_jax.families.inputs import VideoInputs
from capera_jax.media.sampling import WINDOWS_AT_ONCE, ClipFrames, Sampling, split_range
from capera_jax.media.video import Media, Video
from capera_jax.models.backbones import converted_variables, registered_identity, source_modules
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.parallel import hosts
from capera_jax.storage import files
from capera_jax.storage.cache import Cache

KEPT_BYTES = 2**29  # A split whose features are smaller than this is read only once.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodedSplit:
    """Reads a split's videos as a model's inputs, through the cache."""

    inputs: VideoInputs
    components: Components
    dataset: Dataset
    split: str
    frame_order: FrameOrder | None = None  # It reorders each clip before the backbone sees it.

    @property
    def examples(self) -> Sequence[Example]:
        """The split's videos."""
        return self.dataset.splits[self.split].examples

    def clips(self) -> Clips:
        """Returns each event as a clip. Frames for which there is no room are not cached."""
        stored, examples = self.dataset.splits[self.split], self.examples
        items = clip_items(examples, stored.event_counts)
        sampling = self.inputs.sampling

        def decode(item: Item) -> ClipFrames:
            event, video, media = item.events[0], examples[item.index], stored.media(item.index)
            clip = _decode_clip(media, video.id, sampling, event.start, event.end)
            return clip[self.frame_order(video, event, len(clip))] if self.frame_order else clip

        def extraction(number: int) -> Extraction:
            return Extraction(1, [lambda: [decode(items[number])]])

        names = hosts.leader_first(lambda: _clip_names(self.dataset, self.split))
        size = self.inputs.blank_clip.nbytes
        cache = FeatureCache(self._folder(), self.inputs.encode_clips, size)
        if not self.inputs.backbone and not cache.has_room(names, self.split):
            return Clips(items, decode, decodes=True)
        shards, failed = cache.fill(names, LazySequence(extraction, items.numbers), self.split)

        def read(item: Item) -> np.ndarray:
            return shards[_clip_name(examples[item.index], item.events[0])][0]

        is_small = self.inputs.backbone and len(items) * size < KEPT_BYTES
        readable = self._readable(items, names, failed)
        return Clips(readable, functools.cache(read) if is_small else read)

    def videos(self) -> tuple[Sequence[Item], ItemReader]:
        """Returns an item for each video, and the reader of its rows of features."""
        stored, examples = self.dataset.splits[self.split], self.examples
        sampling = self.inputs.sampling
        counts = LazySequence(lambda i: sampling.rows(examples[i].duration), range(len(examples)))
        items = video_items(examples, counts)

        def decode(index: int, rows: range) -> np.ndarray:
            return _decode_windows(stored.media(index), examples[index].id, sampling, rows)

        def extraction(index: int) -> Extraction:
            pieces = split_range(range(counts[index]), WINDOWS_AT_ONCE)
            return Extraction(counts[index], [partial(decode, index, rows) for rows in pieces])

        names = hosts.leader_first(lambda: _video_names(self.dataset, self.split, sampling))
        size = self.inputs.blank_clip[0].nbytes
        cache = FeatureCache(self._folder(), self.inputs.encode_rows, size)
        shards, failed = cache.fill(names, LazySequence(extraction, items.numbers), self.split)

        def read(item: Item) -> np.ndarray:
            return shards[_video_name(examples[item.index], sampling)]

        return self._readable(items, names, failed), read

    def _folder(self) -> Path:
        """Returns the cache's folder, whose key is all that decides the frames or features."""
        components, sampling = self.components, self.inputs.sampling
        cache = Cache(components.cache_dir)
        orders = [self.frame_order] if self.frame_order else []
        code: list[Any] = [_decode_clip, _decode_windows, *map(type, orders)]
        if not self.inputs.backbone:
            sizes = sampling.frames, sampling.size, sampling.resample
            return cache.folder("frames", code, *sizes, *orders)
        identity = registered_identity(components.spec, components.backbone_variables) | {
            # The weights count by their content, wherever they lie.
            "spec": asdict(components.spec) | {"weights": components.provenance.weights_digest},
            "rounded": components.has_rounded_backbone,
            "dtype": [components.precision, np.dtype(components.dtype).name],
        }
        encoding = [VideoInputs, *backbone_code(components.backbone)]
        return cache.folder("features", code + encoding, identity, sampling, *orders)

    def _readable(
        self, items: LazySequence[Item], names: Sequence[str], failed: dict[str, str]
    ) -> LazySequence[Item]:
        """Returns the items of the videos that could be decoded, if the rest may be left out.

        Preparing only spot-checks a long video, so damage may first show here.
        """
        if not failed:
            return items
        videos = np.array([item.index for item in items])
        bad = np.unique(videos[[name in failed for name in names]]).tolist()
        good = LazySequence(items.make, np.flatnonzero(~np.isin(videos, bad)))
        listed = "\n".join(dict.fromkeys(f"  {failed[name]}" for name in names if name in failed))
        if not (self.components.settings.data.skip_bad and good):
            raise InputError(
                f"{len(bad):,} of the {self.split} videos cannot be read:\n{listed}\n"
                "Replace them, or go on without them: --config.data.skip_bad=True"
            )
        log.warning("%d of the %s videos are left out:\n%s", len(bad), self.split, listed)
        left_out, ids = self.dataset.left_out, (self.examples[i].id for i in bad)
        left_out[self.split] = list(dict.fromkeys([*left_out[self.split], *ids]))
        return good


def backbone_code(module: Any) -> list[Any]:
    """Returns the code that imports and runs a frozen module."""
    return [*source_modules(module), converted_variables, FrozenBackbone]


def _decode_clip(
    media: Media, name: str, sampling: Sampling, start: float, end: float
) -> ClipFrames:
    with Video(media, name, alone=False) as video:
        return sampling.clip(video, start, end)


def _decode_windows(media: Media, name: str, sampling: Sampling, rows: range) -> np.ndarray:
    with Video(media, name, alone=False) as video:
        return sampling.windows(video, rows)


def _clip_name(video: Example, event: Event) -> str:
    return f"{video.digest}-{files.digest([event.start, event.end])}"


def _video_name(video: Example, sampling: Sampling) -> str:
    return f"{video.digest}-{sampling.rows(video.duration)}rows"


def _clip_names(dataset: Dataset, split: str) -> list[str]:
    def name_all() -> list[str]:
        videos = dataset.splits[split].examples
        return [_clip_name(video, event) for video in videos for event in video.events]

    return dataset.cache.value("clips", name_all, split)


def _video_names(dataset: Dataset, split: str, sampling: Sampling) -> list[str]:
    def name_all() -> list[str]:
        return [_video_name(video, sampling) for video in dataset.splits[split].examples]

    return dataset.cache.value("videos", name_all, split, sampling)
