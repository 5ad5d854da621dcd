"""Prepares a data set once, and opens it for reading."""

import errno
import functools
import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from jaxtyping import Int

from capera_jax import files
from capera_jax.annotations.records import SPLITS, Event, Example
from capera_jax.data.index import (
    FORMAT_VERSION,
    INDEX_FILE,
    Problem,
    Record,
    open_index,
    parse_record,
    tabulate,
)
from capera_jax.data.lazy import Lazy
from capera_jax.data.sources.activitynet import list_activitynet
from capera_jax.data.sources.capera import list_capera
from capera_jax.data.sources.folder import folder_root, folder_state, list_folder
from capera_jax.data.sources.listing import Clip, Listing, Missing, References, Unseen
from capera_jax.data.sources.synthetic import list_synthetic
from capera_jax.derived import Derived
from capera_jax.errors import InputError, RunStopped, some
from capera_jax.media.feature_files import Features, read_features
from capera_jax.media.video import Media

log = logging.getLogger(__name__)

_RECORD_BYTES = 4096  # A generous share of the index and the captions for each video.
_opening = threading.Lock()


@dataclass(frozen=True)
class DataSpec:
    name: str
    source: str = ""
    skip_bad: bool = False
    validation: bool = True  # False: what would be carved from train stays in it.
    scene: str = "clips"  # This and `examples` are for `synthetic`.
    examples: int = 2048
    captions_only: bool = False  # No training video is opened, and the others may be absent.


class Split:
    """Examples and their media. It can be pickled, and read from many threads."""

    def __init__(self, table: pa.Table, root: Path, folder: Path, tfds_split: str) -> None:
        self._records, self._root = table["record"], root
        self._folder, self._tfds_split = folder, tfds_split
        self._source: Sequence[dict[str, Any]] | None = None
        self.event_counts: Int[np.ndarray, " examples"] = table["events"].to_numpy()
        self.caption_counts: Int[np.ndarray, " examples"] = table["captions"].to_numpy()

    def __len__(self) -> int:
        return len(self._records)

    def _record(self, i: int) -> Record:
        return parse_record(self._records[i].as_py())

    @property
    def examples(self) -> Sequence[Example]:
        return Lazy(lambda i: self._record(i).example, range(len(self)))

    def events(self) -> Iterator[Event]:
        return (event for example in self.examples for event in example.events)

    def captions(self) -> Iterator[str]:
        return (caption for event in self.events() for caption in event.captions)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}

    def media(self, i: int) -> Media:
        """A clip's encoded bytes, or the path of a long video."""
        if path := self._record(i).path:
            return self._root / path
        with _opening:
            if self._source is None:
                from capera_jax.data.builders import data_source  # TFDS is slow to import.

                self._source = data_source(self._folder, self._tfds_split)
        return self._source[i % len(self)]["clip"]

    def features(self, i: int) -> Features:
        """The features that the source supplies.

        The rows are equal slices of the example's duration. A `folder`'s features have none, so
        their duration is 0, their whole is the event from 0 to 0, and an open end is inf.
        """
        record = self._record(i)
        assert record.path and record.rows, "this data set has videos, not features"
        return read_features(self._root / record.path, record.group)

    def rows(self, i: int) -> int:
        return self._record(i).rows


@dataclass(frozen=True)
class Dataset:
    name: str
    digest: str  # Of content, captions and splits, wherever the files lie.
    splits: dict[str, Split]
    left_out: dict[str, list[str]]
    feature_width: int | None  # Set when the source supplies features rather than video.
    references: References  # As written, for ActivityNet's official protocol; less `left_out`.
    derived: Derived  # For what follows from `digest`.
    key: str = ""  # Of the prepared set.


def prepare(spec: DataSpec, cache_dir: Path, key: str = "") -> Dataset:
    """Opens the prepared set for the source as it is now, building it first if there is none.

    `key` names the set that another host made from its copy, whose files have other dates.
    """
    cache_dir = files.location(cache_dir)
    derived, listing = Derived.within(cache_dir), functools.cache(lambda: _list(spec, cache_dir))
    if spec.name == "folder":  # It may be of any size, so it is listed only when it has changed.
        root, references = folder_root(_source(spec)), {}
        if not key:
            state = folder_state(_source(spec), listing, derived), spec.captions_only
            key = derived.of("folders").value("key", lambda: _key(listing()), *state)
    else:
        root, references, key = listing().root, listing().references, key or _key(listing())
    shared = cache_dir / "datasets" / spec.name / key / FORMAT_VERSION
    folder = files.local(shared)  # A bucket's set is built and read on this host's disk.
    if not (folder / INDEX_FILE).exists() and (shared / INDEX_FILE).exists():
        log.info("Downloading %s", shared)
        files.copy(shared, folder, last=INDEX_FILE)
    if not (folder / INDEX_FILE).exists():
        try:
            _build(spec, listing(), folder)
        except (OSError, RuntimeError) as error:  # ArrayRecord raises the latter.
            if getattr(error, "errno", 0) == errno.ENOSPC or "No space left" in str(error):
                raise RunStopped(f"The disk that holds {cache_dir} is full.") from None
            if getattr(error, "errno", 0) in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
                way_out = "Choose another folder: --config.cache_dir=DIR"
                raise InputError(f"Cannot write in {cache_dir}: {error}. {way_out}") from None
            raise
    if not (shared / INDEX_FILE).exists():
        log.info("Uploading %s", shared)
        files.copy(folder, shared, last=INDEX_FILE)
    return _open(spec, folder, root.absolute(), references, derived)


def _source(spec: DataSpec) -> Path:
    if "://" in spec.source:
        raise InputError(f"data.source must be a folder. Copy or mount {spec.source} as one.")
    return Path(spec.source or f"data/{spec.name}").expanduser()


def _list(spec: DataSpec, cache_dir: Path) -> Listing:
    listing = _list_all(spec, _source(spec), files.local(cache_dir))
    return _without_training_media(listing) if spec.captions_only else listing


def _list_all(spec: DataSpec, source: Path, cache_dir: Path) -> Listing:
    match spec.name:
        case "capera":
            return list_capera(source, cache_dir / "downloads", not spec.captions_only)
        case "activitynet":
            return list_activitynet(source)
        case "folder":
            return list_folder(source)
        case "synthetic":
            return list_synthetic(spec.scene, spec.examples)
    raise InputError(f"data.name is {spec.name!r}. Use capera, activitynet, folder or synthetic.")


def _without_training_media(listing: Listing) -> Listing:
    splits = {
        split: [] if all(isinstance(entry.media, Missing) for entry in entries) else entries
        for split, entries in listing.splits.items()
    }
    splits["train"] = [replace(entry, media=Unseen()) for entry in listing.splits["train"]]
    return replace(listing, splits=splits)


def _key(listing: Listing) -> str:
    """Changes when any file or caption does."""
    return files.digest(
        {
            split: [
                (entry.id, entry.duration, entry.media.stamp, [vars(e) for e in entry.events])
                for entry in entries
            ]
            for split, entries in listing.splits.items()
        }
    )


def _build(spec: DataSpec, listing: Listing, folder: Path) -> None:
    home = folder.parent
    home.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(home.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to prepare %s.", home)
        lock.acquire()
    try:
        if (folder / INDEX_FILE).exists():
            return
        for leftover in [folder, *home.glob("*incomplete*")]:  # From a process that was killed.
            shutil.rmtree(leftover, ignore_errors=True)
        _check_space(listing, home)
        from capera_jax.data.builders import BUILDERS  # TFDS is slow to import.

        builder = BUILDERS[spec.name](listing, home.name, home.parents[1], spec.skip_bad)
        builder.download_and_prepare()
    finally:
        lock.release()


def _check_space(listing: Listing, home: Path) -> None:
    media = [entry.media for entries in listing.splits.values() for entry in entries]
    needed = _RECORD_BYTES * len(media) + sum(m.size for m in media if isinstance(m, Clip))
    free = shutil.disk_usage(home.parent).free
    sizes = f"{needed / 1e6:,.0f} MB of disk in {home}, where {free / 1e6:,.0f} MB is free"
    if needed > free:
        raise RunStopped(f"Preparing needs {sizes}. Make room, or set --config.cache_dir=DIR")
    log.info("Preparing %s videos needs %s.", f"{len(media):,}", sizes)


def _report(problems: list[Problem], folder: Path) -> None:
    if not problems:
        return
    path = folder / "left_out.txt"
    if not path.exists():
        files.write_bytes(path, "".join(f"{p.split}\t{p.message}\n" for p in problems).encode())
    first = some([problem.message.removesuffix(".") for problem in problems])
    log.warning("%s videos are left out: %s. See %s", f"{len(problems):,}", first, path)


def _open(
    spec: DataSpec, folder: Path, root: Path, written: References, derived: Derived
) -> Dataset:
    summary, tables = open_index(folder, derived)
    summary.check(spec.skip_bad)
    _report(summary.problems, folder)
    # The choice of validation is a view, so that both share one copy of the videos.
    merged = not spec.validation and spec.name in ("capera", "activitynet")
    parts = {split: [split] for split in SPLITS}
    if merged:
        parts |= {"train": ["train", "val"], "val": []}
    splits, left_out, references = {}, {}, {}
    for split, names in parts.items():
        table = pa.concat_tables([tables[name] for name in names] or [tabulate([])])
        tfds_split = "+".join(name for name in names if len(tables[name]))
        splits[split] = Split(table, root, folder, tfds_split)
        left_out[split] = [problem.id for problem in summary.problems if problem.split in names]
        if written:
            gone = set(left_out[split])
            references[split] = [
                {key: events for file in group for key, events in file.items() if key not in gone}
                for group in zip(*(written[name] for name in names), strict=True)
            ]
    content, key = files.digest([spec.name, summary.digest, merged]), folder.parent.name
    width = max(summary.widths.values(), default=None)
    return Dataset(
        spec.name, content, splits, left_out, width, references, derived.of(content), key
    )
