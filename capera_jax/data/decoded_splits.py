"""A data set's videos as a model's inputs: frames, or a frozen backbone's features."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from capera_jax.annotations.records import Example
from capera_jax.data.code_version import backbone_version, decoding_version
from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.feature_cache import Cache, Job
from capera_jax.data.layouts import Clips, Item, ItemReader, clip_items, video_items
from capera_jax.data.lazy import LazySequence
from capera_jax.errors import InputError
from capera_jax.families.components import Components
from capera_jax.families.inputs import VideoInputs
from capera_jax.media.sampling import (
    WINDOWS_AT_ONCE,
    ClipFrames,
    Sampling,
    split_range,
)
from capera_jax.media.video import Video
from capera_jax.models.backbones import registered_identity
from capera_jax.parallel import hosts
from capera_jax.storage import files

KEPT_BYTES = 2**29  # A split whose features are smaller than this is read only once.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodedSplits:
    """Reads a data set's videos as a model's inputs, through the cache."""

    inputs: VideoInputs
    components: Components

    def examples(self, dataset: Dataset, split: str) -> Sequence[Example]:
        return dataset.splits[split].examples

    def stored_clips(self, dataset: Dataset, split: str) -> Clips:
        stored = dataset.splits[split]
        items = clip_items(stored.examples, stored.event_counts)
        decode = partial(_decode_clip, stored, self.inputs.sampling)

        def entry(item: Item) -> str:
            span = files.digest([item.events[0].start, item.events[0].end])
            return f"{stored.examples[item.index].digest}-{span}"

        def job(number: int) -> Job:
            return Job(1, [lambda: [decode(items[number])]])

        entries = _entries(dataset, items, entry, "clips", split)
        cache = self._cache(self.inputs.encode_clips, self.inputs.blank_clip.nbytes)
        if not self.inputs.backbone and not cache.has_room(entries, split):
            return Clips(items, decode, decodes=True)
        shards, failed = cache.fill(entries, LazySequence(job, items.numbers), split)

        def read(item: Item) -> np.ndarray:
            return shards[entry(item)][0]

        small = self.inputs.backbone and len(items) * cache.clip_bytes < KEPT_BYTES
        readable = self._readable(dataset, split, items, entries, failed)
        return Clips(readable, functools.cache(read) if small else read)

    def stored_rows(self, dataset: Dataset, split: str) -> tuple[Sequence[Item], ItemReader]:
        stored, sampling = dataset.splits[split], self.inputs.sampling
        counts = LazySequence(
            lambda i: sampling.rows(stored.examples[i].duration), range(len(stored))
        )
        items = video_items(stored.examples, counts)

        def entry(item: Item) -> str:
            return f"{stored.examples[item.index].digest}-{counts[item.index]}rows"

        def job(index: int) -> Job:
            decode = partial(_decode_windows, stored, sampling, index)
            components = split_range(range(counts[index]), WINDOWS_AT_ONCE)
            return Job(counts[index], [partial(decode, rows) for rows in components])

        entries = _entries(dataset, items, entry, "videos", split, asdict(sampling))
        cache = self._cache(self.inputs.encode_rows, self.inputs.blank_clip[0].nbytes)
        shards, failed = cache.fill(entries, LazySequence(job, items.numbers), split)
        readable = self._readable(dataset, split, items, entries, failed)
        return readable, lambda item: shards[entry(item)]

    def _cache(self, extract: Callable[[Iterable[ClipFrames]], Iterator[Any]], size: int) -> Cache:
        sampling = asdict(self.inputs.sampling)
        key: dict[str, Any] = {"decoding": decoding_version()}
        if self.inputs.backbone:
            key |= self._backbone_identity() | {"sampling": sampling}
            return Cache.of(self.components.cache_dir, "features", extract, size, key)
        key |= {name: sampling[name] for name in ("frames", "size", "resample")}
        return Cache.of(self.components.cache_dir, "frames", extract, size, key)

    def _backbone_identity(self) -> dict[str, Any]:
        """Returns all that decides the frozen backbone's features, for the cache's key."""
        components, spec = self.components, self.components.spec
        assert self.inputs.backbone
        backbone = asdict(spec) | {"weights": components.provenance.weights_digest}
        backbone["code"] = backbone_version(spec.name)
        backbone |= registered_identity(spec, self.inputs.backbone.load)
        if components.has_rounded_backbone:
            backbone["rounded"] = True
        return {"backbone": backbone, "dtype": np.dtype(components.dtype).name}

    def _readable(
        self,
        dataset: Dataset,
        split: str,
        items: LazySequence[Item],
        entries: Sequence[str],
        failed: dict[str, str],
    ) -> LazySequence[Item]:
        """Preparing only spot-checks a long video, so damage may first show when it is decoded."""
        if not failed:
            return items
        owners = np.array([item.index for item in items])
        bad = np.unique(owners[[entry in failed for entry in entries]]).tolist()
        good = LazySequence(items.make, np.flatnonzero(~np.isin(owners, bad)))
        listed = "\n".join(dict.fromkeys(f"  {failed[e]}" for e in entries if e in failed))
        if not (self.components.settings.data.skip_bad and good):
            raise InputError(
                f"{len(bad):,} of the {split} videos cannot be read:\n{listed}\n"
                "Replace them, or go on without them: --config.data.skip_bad=True"
            )
        log.warning("%d of the %s videos are left out:\n%s", len(bad), split, listed)
        ids = (dataset.splits[split].examples[i].id for i in bad)
        dataset.left_out[split] = list(dict.fromkeys([*dataset.left_out[split], *ids]))
        return good


def _open(split: Split, index: int) -> Video:
    return Video(split.media(index), split.examples[index].id, alone=False)


def _decode_clip(split: Split, sampling: Sampling, item: Item) -> ClipFrames:
    with _open(split, item.index) as video:
        return sampling.clip(video, item.events[0].start, item.events[0].end)


def _decode_windows(split: Split, sampling: Sampling, index: int, rows: range) -> np.ndarray:
    with _open(split, index) as video:
        return sampling.windows(video, rows)


def _entries(
    dataset: Dataset, items: Sequence[Item], entry: Callable[[Item], str], kind: str, *affects: Any
) -> list[str]:
    """What each item is called in the cache."""

    def name_all() -> list[str]:
        return [entry(item) for item in items]

    return hosts.leader_first(lambda: dataset.derived.value(kind, name_all, *affects))
