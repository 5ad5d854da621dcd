"""The TFDS builders: they check every video of a listing and write ArrayRecord shards."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import dataset_builder
from tensorflow_datasets.core.utils import gcs_utils
from tqdm import tqdm

from capera_jax.annotations.records import Event, Example
from capera_jax.data.index import FORMAT_VERSION, Index, Problem, Record
from capera_jax.data.sources.listing import Clip, Entry, Link, Listing, Missing, Unseen
from capera_jax.errors import MediaError
from capera_jax.files import file_digest
from capera_jax.media.feature_files import read_features
from capera_jax.media.video import Media, Video
from capera_jax.threads import cores

gcs_utils._is_gcs_disabled = True  # TFDS has no public switch for its look-ups on GCS.
# Each source is a config of its own, which TFDS would warn of.
logging.getLogger("absl").addFilter(lambda entry: "custom data config" not in str(entry.msg))

_SHARD_BYTES = 128 << 20  # TFDS holds a shard in memory while writing it.
_SHARD_VIDEOS = 4096
_LATE_SECONDS = 1.0  # Annotations overrun a little; an event later than this is a mistake.

_Examples = Iterator[tuple[str, dict[str, Any]]]


class Builder(dataset_builder.ShardBasedBuilder):
    """Keeps the listing's order, so that place i of the index describes record i."""

    VERSION = tfds.core.Version(FORMAT_VERSION)

    def __init__(self, listing: Listing, key: str, data_dir: Path, skip_bad: bool) -> None:
        self._listing, self._skip_bad, self._index = listing, skip_bad, Index()
        config = tfds.core.BuilderConfig(name=key)
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        text, seconds = tfds.features.Text(), tfds.features.Scalar(np.float32)
        # One row for each caption: TFDS cannot read nested sequences without TensorFlow.
        captions = tfds.features.Sequence({"start": seconds, "end": seconds, "text": text})
        features = {"id": text, "digest": text, "label": text, "duration": seconds}
        features |= {"captions": captions, "path": text, "clip": tfds.features.Scalar(np.bytes_)}
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """TFDS runs this in a temporary folder, which it renames only on success."""
        total = sum(map(len, self._listing.splits.values()))
        with (
            ThreadPoolExecutor(cores()) as self._pool,
            tqdm(
                desc=f"Preparing {self.name}", total=total, unit="video", mininterval=1
            ) as self._progress,
        ):
            super()._download_and_prepare(dl_manager, download_config)
        self._index.summary().check(self._skip_bad)
        self._index.write(Path(self.data_dir))

    def _shard_iterators_per_split(self, _: Any) -> dict[str, list[Callable[[], _Examples]]]:
        return {
            split: [functools.partial(self._examples, split, shard) for shard in _shards(entries)]
            for split, entries in self._listing.splits.items()
            if entries
        }

    def _examples(self, split: str, entries: list[Entry]) -> _Examples:
        for result in self._pool.map(functools.partial(self._try, split), entries):
            self._progress.update()
            if isinstance(result, Problem):
                self._index.problems.append(result)
            else:
                self._index.records[split].append(result[0])
                yield result[0].example.id, _encode(*result)

    def _try(self, split: str, entry: Entry) -> tuple[Record, bytes] | Problem:
        media = entry.media
        if isinstance(media, Missing):
            return Problem(split, entry.id, f"{media.name}: {media.cause}.", media.expected)
        if isinstance(media, Unseen):
            events = tuple(Event(0, 0, event.captions) for event in entry.events)
            return Record(Example(entry.id, "", 0, events, entry.label)), b""
        try:
            if isinstance(media, Clip):
                clip = media.read()
                return Record(_video_example(entry, clip, media.name)), clip
            path = self._listing.root / media.path
            if self._listing.features:
                return _feature_record(entry, media, path), b""
            return Record(_video_example(entry, path, str(path)), media.path), b""
        except MediaError as error:
            return Problem(split, entry.id, str(error))

    def _log_download_bytes(self) -> None:
        """TFDS would print to stdout, which is for results."""

    _log_download_done = _log_download_bytes


class Capera(Builder):
    """CapERA: Captioning Events in Aerial Videos (Bashmal et al., 2023), on the ERA videos."""


class Activitynet(Builder):
    """Videos with timed sentences, as in ActivityNet Captions (Krishna et al., 2017)."""


class Folder(Builder):
    """Videos or photos described by a metadata.jsonl."""


class Synthetic(Builder):
    """Rendered overhead scenes."""


BUILDERS = {builder.name: builder for builder in (Capera, Activitynet, Folder, Synthetic)}


def data_source(folder: Path, split: str) -> Sequence[dict[str, Any]]:
    """Random access to the records of a TFDS split, such as "train" or "train+val"."""
    return tfds.builder_from_directory(folder).as_data_source(split)


def _shards(entries: list[Entry]) -> Iterator[list[Entry]]:
    shard: list[Entry] = []
    size = 0
    for entry in entries:
        if size >= _SHARD_BYTES or len(shard) >= _SHARD_VIDEOS:
            yield shard
            shard, size = [], 0
        shard.append(entry)
        size += entry.media.size if isinstance(entry.media, Clip) else 0
    yield shard


def _video_example(entry: Entry, media: Media, name: str) -> Example:
    with Video(media, name, alone=False) as video:
        video.check()
    if (start := entry.events[-1].start) > video.duration + _LATE_SECONDS:
        raise MediaError(f"{name}: it lasts {video.duration:g} s, but an event is at {start:g} s.")
    duration = entry.duration or video.duration
    events = (Event(min(e.start, duration), min(e.end, duration), e.captions) for e in entry.events)
    content = _digest(media) if isinstance(media, bytes) else file_digest(media)
    return Example(entry.id, content, duration, tuple(events), entry.label)


def _feature_record(entry: Entry, link: Link, path: Path) -> Record:
    features = read_features(path, link.group)
    example = Example(entry.id, _digest(features.data), entry.duration or 0, entry.events)
    return Record(example, link.path, link.group, *features.shape)


def _digest(content: bytes | memoryview) -> str:
    """As `file_digest` gives for a file that holds it."""
    return hashlib.sha256(content).hexdigest()[:16]


def _encode(record: Record, clip: bytes) -> dict[str, Any]:
    example = record.example
    return {
        "id": example.id,
        "digest": example.digest,
        "label": example.label,
        "duration": example.duration,
        "captions": [
            {"start": event.start, "end": event.end, "text": text}
            for event in example.events
            for text in event.captions
        ],
        "path": record.path or "",
        "clip": clip,
    }
