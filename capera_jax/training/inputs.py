"""A prepared data set as an encoder reads it: frames, cached features or supplied features."""

import logging
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from capera_jax import build, files, hosts
from capera_jax.data.datasets import Dataset, DataSpec, Split, prepare
from capera_jax.data.layouts import Clips, Item, Layout, Reader, Videos, clip_items, video_items
from capera_jax.data.sampling import WINDOWS_AT_ONCE, Frames, Sampling, pieces
from capera_jax.data.video import Video
from capera_jax.errors import InputError, MediaError
from capera_jax.training.features import FrozenBackbone, Job, cache_folder, fill_cache, read_cached
from capera_jax.training.sentences import sentence_layout
from capera_jax.weights.backbones import RANDOM, load_variables, weights_digest

KEPT_BYTES = 2**29  # A split whose frames or features are smaller than this is read only once.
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


def kept(read: Reader, total_bytes: int) -> Reader:
    return cache(read) if total_bytes < KEPT_BYTES else read


@dataclass(frozen=True)
class FrameReader:
    split: Split
    sampling: Sampling
    kept: dict[Item, Frames] | None = field(default=None)

    def _open(self, item: Item) -> Video:
        return Video(self.split.media(item.index), name=self.split.examples[item.index].id)

    def __call__(self, item: Item) -> Frames:
        if self.kept and item in self.kept:
            return self.kept[item]
        with self._open(item) as video:
            frames = self.sampling.clip(video, item.events[0].start, item.events[0].end)
        if self.kept is not None:
            self.kept[item] = frames
        return frames

    def clip(self, item: Item) -> list[Frames]:
        return [self(item)]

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
        """A split's items and their inputs. Features that the cache lacks are computed first."""
        split, config = self.dataset.splits[name], self.config
        if width := self.dataset.feature_width:
            items = video_items(split.examples, [split.rows(i) for i in range(len(split.examples))])
            per_lane = config.memory.videos_per_lane
            return Videos(items, lambda item: split.features(item.index), width, per_lane)
        if config.text_only.enabled and name == "train":
            return sentence_layout(config, split.examples, self.weights_digest)
        sampling = build.sampling(config)
        if self.backbone is not None:
            cached = self._cached_videos if config.memory.enabled else self._cached_clips
            return cached(name, FrameReader(split, sampling), self.backbone)
        items = clip_items(split.examples)
        small = len(items) * sampling.frames * sampling.size**2 * 3 < KEPT_BYTES
        reader = FrameReader(split, sampling, {} if small else None)
        return Clips(items, reader)

    def _folder(self, sampling: Sampling) -> Path:
        return cache_folder(
            build.cache_dir(self.config),
            backbone=asdict(build.backbone_spec(self.config)) | {"weights": self.weights_digest},
            sampling=asdict(sampling),
            dtype=np.dtype(build.dtype(self.config)).name,
        )

    def _readable(
        self, name: str, items: list[Item], jobs: list[Job], failed: dict[Path, MediaError]
    ) -> list[Item]:
        """Preparing only spot-checks a long video, so damage may first show in the backbone."""
        if not failed:
            return items
        bad = {item.index for item, job in zip(items, jobs, strict=True) if job.path in failed}
        good = [item for item in items if item.index not in bad]
        listed = "\n".join(dict.fromkeys(f"  {error}" for error in failed.values()))
        if not (self.config.data.skip_bad and good):
            raise InputError(
                f"{len(bad):,} of the {name} videos cannot be read:\n{listed}\n"
                "Replace them, or go on without them: --config.data.skip_bad=True"
            )
        log.warning("%d of the %s videos are left out:\n%s", len(bad), name, listed)
        self.dataset.left_out[name] += [
            self.dataset.splits[name].examples[i].id for i in sorted(bad)
        ]
        return good

    def _cached_clips(self, name: str, reader: FrameReader, backbone: FrozenBackbone) -> Layout:
        examples, folder = reader.split.examples, self._folder(reader.sampling)

        def path(item: Item) -> Path:
            span = files.digest([item.events[0].start, item.events[0].end])
            return folder / f"{examples[item.index].digest}-{span}.npy"

        items = clip_items(examples)
        jobs = [Job(path(item), 1, [partial(reader.clip, item)]) for item in items]
        clip_bytes = 4 * (reader.sampling.frames + 1) * backbone.module.width
        items = self._readable(name, items, jobs, fill_cache(jobs, backbone, clip_bytes, name))
        return Clips(items, kept(lambda item: read_cached(path(item))[0], len(items) * clip_bytes))

    def _cached_videos(self, name: str, reader: FrameReader, backbone: FrozenBackbone) -> Layout:
        examples, folder = reader.split.examples, self._folder(reader.sampling)
        rows = [reader.sampling.rows(example.duration) for example in examples]
        paths = [
            folder / f"{e.digest}-{count}rows.npy" for e, count in zip(examples, rows, strict=True)
        ]
        items, width = video_items(examples, rows), backbone.module.width
        jobs = [
            Job(
                path,
                count,
                [
                    partial(reader.windows, item, piece)
                    for piece in pieces(range(count), WINDOWS_AT_ONCE)
                ],
            )
            for item, path, count in zip(items, paths, rows, strict=True)
        ]
        items = self._readable(name, items, jobs, fill_cache(jobs, backbone.rows, 4 * width, name))
        per_lane = self.config.memory.videos_per_lane
        return Videos(items, lambda item: read_cached(paths[item.index]), width, per_lane)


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
