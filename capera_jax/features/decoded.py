"""Inputs from video: sampled frames, through the backbone if that is frozen."""

import contextlib
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax import files, hosts
from capera_jax.annotations.records import Example
from capera_jax.annotations.segments import Span
from capera_jax.batching import clips_per_device
from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.layouts import Clips, Item, Reader, clip_items, video_items
from capera_jax.data.lazy import Lazy
from capera_jax.errors import InputError, MediaError, printable, some
from capera_jax.events import shots
from capera_jax.features.cache import Cache, Job
from capera_jax.features.code_version import decoding_version
from capera_jax.features.frozen import ONE_SHAPE, FrozenBackbone
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.blank import Watched
from capera_jax.media.finding import FEATURE_SUFFIXES, find_media
from capera_jax.media.frame_folders import at_rate, folders_for_frames, looks_like_frames
from capera_jax.media.sampling import WINDOWS_AT_ONCE, Footage, Frames, Sampling, pieces
from capera_jax.media.video import Video
from capera_jax.threads import read_ahead

KEPT_BYTES = 2**29  # A split whose features are smaller than this is read only once.
log = logging.getLogger(__name__)


class Opened(Watched):
    """Footage, and those of its rows of features that are held."""

    held, held_rows = range(0), np.zeros((0, 0), np.float32)


@dataclass(frozen=True)
class Decoded:
    """A stream and the cache take the same steps: `sampling`, then `_as_clips` or `_as_rows`."""

    sampling: Sampling
    backbone: FrozenBackbone | None  # None if it is trained, and so takes the frames itself.
    blank_clip: np.ndarray
    per_frame: bool
    cache_dir: Path
    skip_bad: bool
    frame_folders: bool = False  # Whether a folder's photos are the frames of one clip.

    def find(self, paths: Sequence[Path]) -> list[Path]:
        if not (found := find_media(paths)):
            raise InputError(f"There is no video or photo in {some(paths) or 'an empty list'}.")
        clips = folders_for_frames(found, paths)
        if self.frame_folders:
            return clips
        if folder := next(filter(looks_like_frames, clips), None):
            log.info(
                "Each photo in %s gets a caption. If they are the frames of a clip, add "
                "--config.decode.frame_folders=True",
                printable(folder),
            )
        return found

    @contextlib.contextmanager
    def open(
        self, path: Path, array: np.ndarray | None, fps: float, duration: float | None
    ) -> Iterator[Opened]:
        if array is not None:
            yield Opened(ArrayVideo(array, fps, str(path)))
        elif path.suffix.lower() in FEATURE_SUFFIXES:
            raise MediaError(f"{path}: this model reads video, not features.")
        else:
            with Video(at_rate(path, self.sampling.fps)) as video:
                yield Opened(video)

    def changes(self, footage: Watched, longest: float) -> Iterator[Span]:
        return shots.events(footage.video, longest)

    def is_blank(self, footage: Watched, span: Span) -> bool:
        return footage.was_blank(*span)

    def clips(self, footage: Footage, spans: Sequence[Span]) -> Generator[np.ndarray, None, None]:
        with contextlib.closing(self.read_clips(footage, spans)) as clips:
            yield from self.encode_clips(clips)

    def read_clips(self, footage: Footage, spans: Sequence[Span]) -> Generator[Frames, None, None]:
        with _in_order(lambda span: self.sampling.clip(footage, *span), spans) as clips:
            yield from clips

    def encode_clips(self, clips: Iterable[Frames]) -> Iterator[np.ndarray]:
        return self._as_clips(clips, clips_per_device())

    def count_rows(self, footage: Footage) -> int:
        return self.sampling.rows(footage.duration)

    def rows(self, footage: Opened, pieces: Sequence[range]) -> Generator[np.ndarray, None, None]:
        held = footage.held
        if all(piece[0] in held and piece[-1] in held for piece in pieces):
            yield from (footage.held_rows[np.array(piece) - held.start] for piece in pieces)
            return
        with _in_order(partial(self.sampling.windows, footage), pieces) as decoded:
            for windows in decoded:
                yield np.stack(list(self._as_rows(windows, clips_per_device())))

    def hold(self, footage: Opened, rows: range) -> np.ndarray:
        features = np.concatenate(list(self.rows(footage, pieces(rows, WINDOWS_AT_ONCE))))
        footage.held, footage.held_rows = rows, features
        return features

    def examples(self, dataset: Dataset, split: str) -> Sequence[Example]:
        return dataset.splits[split].examples

    def stored_clips(self, dataset: Dataset, split: str) -> Clips:
        stored = dataset.splits[split]
        items = clip_items(stored.examples, stored.event_counts)
        decode = partial(_decode_clip, stored, self.sampling)

        def entry(item: Item) -> str:
            span = files.digest([item.events[0].start, item.events[0].end])
            return f"{stored.examples[item.index].digest}-{span}"

        def job(number: int) -> Job:
            return Job(1, [lambda: [decode(items[number])]])

        entries = _entries(dataset, items, entry, "clips", split)
        cache = self._cache(self._as_clips, self.blank_clip.nbytes)
        if not self.backbone and not cache.has_room(entries, split):
            return Clips(items, decode, decodes=True)
        shards, failed = cache.fill(entries, Lazy(job, items.numbers), split)

        def read(item: Item) -> np.ndarray:
            return shards[entry(item)][0]

        small = self.backbone and len(items) * cache.clip_bytes < KEPT_BYTES
        readable = self._readable(dataset, split, items, entries, failed)
        return Clips(readable, functools.cache(read) if small else read)

    def stored_rows(self, dataset: Dataset, split: str) -> tuple[Sequence[Item], Reader]:
        stored, sampling = dataset.splits[split], self.sampling
        counts = Lazy(lambda i: sampling.rows(stored.examples[i].duration), range(len(stored)))
        items = video_items(stored.examples, counts)

        def entry(item: Item) -> str:
            return f"{stored.examples[item.index].digest}-{counts[item.index]}rows"

        def job(index: int) -> Job:
            decode = partial(_decode_windows, stored, sampling, index)
            parts = pieces(range(counts[index]), WINDOWS_AT_ONCE)
            return Job(counts[index], [partial(decode, rows) for rows in parts])

        entries = _entries(dataset, items, entry, "videos", split, asdict(sampling))
        cache = self._cache(self._as_rows, self.blank_clip[0].nbytes)
        shards, failed = cache.fill(entries, Lazy(job, items.numbers), split)
        readable = self._readable(dataset, split, items, entries, failed)
        return readable, lambda item: shards[entry(item)]

    def _as_clips(
        self, clips: Iterable[Frames], per_device: Sequence[int] = ONE_SHAPE
    ) -> Iterator[np.ndarray]:
        return self.backbone(clips, per_device) if self.backbone else iter(clips)

    def _as_rows(
        self, windows: Iterable[Frames], per_device: Sequence[int] = ONE_SHAPE
    ) -> Iterator[np.ndarray]:
        """One vector for each window of a long video: the mean of its tokens."""
        return (tokens.mean(axis=0) for tokens in self._as_clips(windows, per_device))

    def _cache(self, extract: Callable[[Iterable[Frames]], Iterator[Any]], size: int) -> Cache:
        sampling = asdict(self.sampling)
        key: dict[str, Any] = {"decoding": decoding_version()}
        if self.backbone:
            key |= self.backbone.identity() | {"sampling": sampling}
            return Cache.of(self.cache_dir, "features", extract, size, key)
        key |= {name: sampling[name] for name in ("frames", "size", "resample")}
        return Cache.of(self.cache_dir, "frames", extract, size, key)

    def _readable(
        self,
        dataset: Dataset,
        split: str,
        items: Lazy[Item],
        entries: Sequence[str],
        failed: dict[str, str],
    ) -> Lazy[Item]:
        """Preparing only spot-checks a long video, so damage may first show when it is decoded."""
        if not failed:
            return items
        owners = np.array([item.index for item in items])
        bad = np.unique(owners[[entry in failed for entry in entries]]).tolist()
        good = Lazy(items.make, np.flatnonzero(~np.isin(owners, bad)))
        listed = "\n".join(dict.fromkeys(f"  {failed[e]}" for e in entries if e in failed))
        if not (self.skip_bad and good):
            raise InputError(
                f"{len(bad):,} of the {split} videos cannot be read:\n{listed}\n"
                "Replace them, or go on without them: --config.data.skip_bad=True"
            )
        log.warning("%d of the %s videos are left out:\n%s", len(bad), split, listed)
        ids = (dataset.splits[split].examples[i].id for i in bad)
        dataset.left_out[split] = list(dict.fromkeys([*dataset.left_out[split], *ids]))
        return good


def _in_order(decode: Callable[[Any], Any], jobs: Sequence[Any]) -> contextlib.closing[Any]:
    """Decodes ahead on one thread, since one video is read from start to end."""
    return contextlib.closing(read_ahead(decode, jobs, threads=1))


def _open(split: Split, index: int) -> Video:
    return Video(split.media(index), split.examples[index].id, alone=False)


def _decode_clip(split: Split, sampling: Sampling, item: Item) -> Frames:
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
