"""Writes a listing as a TFDS data set, and reads its records.

TFDS is slow to import, so this module is imported only when it is needed. TFDS gives the folder's
layout, the record format, an atomic rename and random access. It cannot do these things for us:

- Choose the shards. Its `GeneratorBasedBuilder` holds 1 GB of records in memory, spills the rest
  through TensorFlow, and sorts them all at once when asked to keep their order.
- Keep a second process from preparing the same set, or clear up after one that was killed.
- Check for disk space, since it knows a set's size only once that is written.
"""

import functools
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from filelock import FileLock, Timeout
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder
from tensorflow_datasets.core.utils import gcs_utils

from capera_jax.data.checking import check_entry
from capera_jax.data.index import FORMAT_VERSION, INDEX_FILE, Index, Problem, Record
from capera_jax.data.sources.listing import Clip, Entry, Listing
from capera_jax.errors import RunStopped
from capera_jax.parallel.threads import cores
from capera_jax.progress import ProgressBar

log = logging.getLogger(__name__)

gcs_utils._is_gcs_disabled = True  # TFDS has no public switch for its look-ups on GCS.
# Each key is a config of its own, which TFDS would warn of.
logging.getLogger("absl").addFilter(lambda entry: "custom data config" not in str(entry.msg))

_SHARD_BYTES = 128 << 20  # TFDS holds a shard in memory while writing it.
_SHARD_VIDEOS = 4096
_RECORD_BYTES = 4096  # A generous share of the index and the captions for each video.

_Examples = Iterator[tuple[str, dict[str, Any]]]


class Builder(ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes the records in the listing's order, so that entry i of the index is record i."""

    VERSION = tfds.core.Version(FORMAT_VERSION)

    def __init__(self, listing: Listing, root: Path, name: str, key: str, skip_bad: bool) -> None:
        self.name = name  # TFDS would take it from the class, and so need one for each source.
        self._listing, self._skip_bad, self._index = listing, skip_bad, Index()
        config = tfds.core.BuilderConfig(name=key)
        super().__init__(data_dir=root, config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        text, seconds = tfds.features.Text(), tfds.features.Scalar(np.float32)
        features = {
            "id": text,
            "digest": text,
            "label": text,
            "duration": seconds,
            # Each caption is a row, since TFDS needs TensorFlow to read nested sequences.
            "captions": tfds.features.Sequence({"start": seconds, "end": seconds, "text": text}),
            "path": text,
            "clip": tfds.features.Scalar(np.bytes_),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Captioned footage. A record holds its clip, or a path in the source.",
            features=tfds.features.FeaturesDict(features),
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """Writes the records and the index in a temporary folder, which TFDS then renames."""
        total = sum(map(len, self._listing.splits.values()))
        self._pool = ThreadPoolExecutor(cores())
        title = f"Preparing {self.name}"
        self._progress = ProgressBar(None, title, total, unit="video", mininterval=1)
        with self._pool, self._progress:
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
        check = functools.partial(check_entry, self._listing, split)
        for result in self._pool.map(check, entries):
            self._progress.update()
            if isinstance(result, Problem):
                self._index.problems.append(result)
            else:
                record, clip = result
                self._index.records[split].append(record)
                yield record.example.id, _encode(record, clip)

    def _log_download_bytes(self) -> None:
        """Does nothing, where TFDS would print to stdout, which is for results."""

    _log_download_done = _log_download_bytes


def build(listing: Listing, root: Path, name: str, key: str, skip_bad: bool) -> None:
    """Writes the set in `root/name/key`, unless another process has done so meanwhile."""
    versions = root / name / key
    versions.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(versions.with_suffix(".lock"))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to prepare %s.", versions)
        held = lock.acquire()
    with held:
        folder = versions / FORMAT_VERSION
        if (folder / INDEX_FILE).exists():
            return
        for leftover in [folder, *versions.glob("*incomplete*")]:  # A killed process left it.
            shutil.rmtree(leftover, ignore_errors=True)
        _check_space(listing, versions)
        Builder(listing, root, name, key, skip_bad).download_and_prepare()


def data_source(folder: Path, split: str) -> Sequence[dict[str, Any]]:
    """Returns the records of a TFDS split, such as "train" or "train+val"."""
    return tfds.builder_from_directory(folder).as_data_source(split)


def _check_space(listing: Listing, target: Path) -> None:
    entries = [entry for split in listing.splits.values() for entry in split]
    needed = sum(_RECORD_BYTES + _copied_bytes(entry) for entry in entries)
    free = shutil.disk_usage(target.parent).free
    sizes = f"{needed / 1e6:,.1f} MB of disk in {target}, where {free / 1e6:,.1f} MB is free"
    if needed > free:
        raise RunStopped(f"Preparing needs {sizes}. Make room, or set --config.cache_dir=DIR")
    log.info("Preparing %s videos needs %s.", f"{len(entries):,}", sizes)


def _copied_bytes(entry: Entry) -> int:
    return entry.media.size if isinstance(entry.media, Clip) else 0


def _shards(entries: list[Entry]) -> Iterator[list[Entry]]:
    shard: list[Entry] = []
    size = 0
    for entry in entries:
        if size >= _SHARD_BYTES or len(shard) >= _SHARD_VIDEOS:
            yield shard
            shard, size = [], 0
        shard.append(entry)
        size += _copied_bytes(entry)
    yield shard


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
