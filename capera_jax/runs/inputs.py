"""A prepared data set as an encoder reads it: frames, cached features or supplied features."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capera_jax import build, files, hosts
from capera_jax.data.datasets import Dataset, DataSpec, Split, prepare
from capera_jax.data.layouts import Clips, Item, Layout, Videos, clip_items, video_items
from capera_jax.data.lazy import Lazy
from capera_jax.errors import InputError
from capera_jax.features.cache import Cache, Extract, Job
from capera_jax.features.frozen import FrozenBackbone
from capera_jax.features.sentences import sentence_layout
from capera_jax.features.shards import Shards
from capera_jax.media.sampling import WINDOWS_AT_ONCE, Frames, Sampling, pieces
from capera_jax.media.video import Video
from capera_jax.weights.backbones import RANDOM, load_variables, weights_digest

KEPT_BYTES = 2**29  # A split whose features are smaller than this is read only once.
log = logging.getLogger(__name__)


def prepare_dataset(config: ConfigDict) -> Dataset:
    data = config.data
    fields = data.name, data.source, data.skip_bad, data.validation, data.scene, data.examples
    spec = DataSpec(*fields, captions_only=config.text_only.enabled)
    open_set = partial(prepare, spec, build.cache_dir(config))
    dataset = open_set(hosts.once(lambda: open_set().key) if jax.process_count() > 1 else "")
    if dataset.feature_width and not config.memory.enabled:
        raise InputError(
            f"{data.source} holds features, and this model reads video.\n"
            "Give a folder of videos, or use the DNC: --config=dnc"
        )
    return dataset


@dataclass(frozen=True)
class FrameReader:
    split: Split
    sampling: Sampling

    def _open(self, item: Item) -> Video:
        name = self.split.examples[item.index].id
        return Video(self.split.media(item.index), name, alone=False)

    def __call__(self, item: Item) -> Frames:
        with self._open(item) as video:
            return self.sampling.clip(video, item.events[0].start, item.events[0].end)

    def windows(self, item: Item, rows: range) -> np.ndarray:
        with self._open(item) as video:
            return self.sampling.windows(video, rows)


@dataclass(frozen=True)
class Inputs:
    config: ConfigDict
    dataset: Dataset
    backbone: FrozenBackbone | None  # None when it is trained, or the features are supplied.
    weights_digest: str | None

    def layout(self, name: str) -> Layout:
        """A split's items and their inputs. What the cache lacks is computed first."""
        split, config = self.dataset.splits[name], self.config
        if width := self.dataset.feature_width:
            items = video_items(split.examples, Lazy(split.rows, range(len(split))))
            per_lane = config.memory.videos_per_lane
            return Videos(items, lambda item: split.features(item.index), width, per_lane)
        if config.text_only.enabled and name == "train":
            return sentence_layout(config, split.examples, self.weights_digest)
        reader = FrameReader(split, build.sampling(config))
        if self.backbone and config.memory.enabled:
            return self._videos(name, reader, self.backbone)
        return self._clips(name, reader)

    def _feature_cache(self, sampling: Sampling, extract: Extract, clip_bytes: int) -> Cache:
        return Cache.of(
            *(build.cache_dir(self.config), "features", extract, clip_bytes),
            backbone=asdict(build.backbone_spec(self.config)) | {"weights": self.weights_digest},
            sampling=asdict(sampling),
            dtype=np.dtype(build.dtype(self.config)).name,
        )

    def _frame_cache(self, sampling: Sampling) -> Cache:
        frames, size = sampling.frames, sampling.size
        affects = {"frames": frames, "size": size, "resample": sampling.resample}
        cache_dir = build.cache_dir(self.config)
        return Cache.of(cache_dir, "frames", iter, frames * size**2 * 3, **affects)

    def _clips(self, name: str, reader: FrameReader) -> Clips:
        split, sampling = reader.split, reader.sampling
        items = clip_items(split.examples, split.event_counts)

        def entry(item: Item) -> str:
            span = files.digest([item.events[0].start, item.events[0].end])
            return f"{split.examples[item.index].digest}-{span}"

        entries = self._entries("clips", lambda: [*map(entry, items)], name)
        if self.backbone:
            clip_bytes = 4 * (sampling.frames + 1) * self.backbone.module.width
            cache = self._feature_cache(sampling, self.backbone, clip_bytes)
        elif not _has_room(cache := self._frame_cache(sampling), entries, name):
            return Clips(items, reader, decodes=True)
        jobs = Lazy(lambda i: Job(1, [lambda: [reader(items[i])]]), items.numbers)
        shards, failed = cache.fill(entries, jobs, name)

        def read(item: Item) -> np.ndarray:
            return shards[entry(item)][0]

        small = self.backbone and len(items) * cache.clip_bytes < KEPT_BYTES
        items = self._readable(name, items, entries, failed)
        return Clips(items, functools.cache(read) if small else read)

    def _videos(self, name: str, reader: FrameReader, backbone: FrozenBackbone) -> Videos:
        examples, sampling, width = reader.split.examples, reader.sampling, backbone.module.width
        rows = Lazy(lambda i: sampling.rows(examples[i].duration), range(len(examples)))
        items = video_items(examples, rows)

        def entry(i: int) -> str:
            return f"{examples[i].digest}-{rows[i]}rows"

        def job(i: int) -> Job:
            windows = pieces(range(rows[i]), WINDOWS_AT_ONCE)
            return Job(rows[i], [partial(reader.windows, items[i], piece) for piece in windows])

        entries = self._entries(
            "videos", lambda: [*Lazy(entry, items.numbers)], name, asdict(sampling)
        )
        cache = self._feature_cache(sampling, backbone.rows, 4 * width)
        shards, failed = cache.fill(entries, Lazy(job, items.numbers), name)
        readable = self._readable(name, items, entries, failed)
        per_lane = self.config.memory.videos_per_lane
        return Videos(readable, lambda item: shards[entry(item.index)], width, per_lane)

    def _entries(self, kind: str, make: Callable[[], list[str]], *affects: Any) -> list[str]:
        """What each item is called in the cache."""
        return hosts.leader_first(lambda: self.dataset.derived.value(kind, make, *affects))

    def _readable(
        self, name: str, items: Lazy[Item], entries: Sequence[str], failed: dict[str, str]
    ) -> Lazy[Item]:
        """Preparing only spot-checks a long video, so damage may first show when it is decoded."""
        if not failed:
            return items
        owners = np.array([item.index for item in items])
        bad = np.unique(owners[[entry in failed for entry in entries]]).tolist()
        good = Lazy(items.make, np.flatnonzero(~np.isin(owners, bad)))
        listed = "\n".join(dict.fromkeys(f"  {failed[e]}" for e in entries if e in failed))
        if not (self.config.data.skip_bad and good):
            raise InputError(
                f"{len(bad):,} of the {name} videos cannot be read:\n{listed}\n"
                "Replace them, or go on without them: --config.data.skip_bad=True"
            )
        log.warning("%d of the %s videos are left out:\n%s", len(bad), name, listed)
        self.dataset.left_out[name] += [self.dataset.splits[name].examples[i].id for i in bad]
        return good


def _has_room(frames: Cache, entries: Sequence[str], name: str) -> bool:
    """Whether every host can keep these frames, and still have half of its free disk."""
    here = files.local(frames.folder)
    absent = ~Shards(here).holds(np.unique(np.array(entries, "S")))
    needed, free = int(absent.sum()) * frames.clip_bytes, 0
    with contextlib.suppress(OSError):  # A cache that cannot be written in has no room.
        free = frames.free_bytes()
    if all(hosts.gather(2 * needed <= free)):
        return True
    log.warning(
        "The frames of %s are decoded again at every pass. To cache their %.1f GB, every host "
        "needs twice that free; %s has %.1f GB. Make room, or set --config.cache_dir=DIR",
        *(name, needed / 1e9, here, free / 1e9),
    )
    return False


def open_inputs(config: ConfigDict) -> Inputs:
    """The data comes first, so that its absence is reported before any weights are fetched."""
    build.encoder(config)  # Finds a mistake in the sizes before the long work.
    dataset = prepare_dataset(config)
    config = build.resolved(config, with_backbone=not dataset.feature_width)
    if dataset.feature_width:
        return Inputs(config, dataset, None, None)
    spec = build.backbone_spec(config)
    if spec.weights == RANDOM:
        log.warning("The backbone has RANDOM weights (encoder.weights), not pretrained ones.")
    frozen = FrozenBackbone(build.backbone(config), partial(load_variables, spec))
    return Inputs(config, dataset, frozen if config.encoder.frozen else None, weights_digest(spec))
