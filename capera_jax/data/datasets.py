"""Prepares a data set once, and opens it for reading."""

import contextlib
import errno
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from capera_jax.annotations import metadata, published
from capera_jax.annotations.records import SPLITS, Event, Example
from capera_jax.data.checking import is_misread
from capera_jax.data.index import (
    FORMAT_VERSION,
    INDEX_FILE,
    READERS,
    Index,
    Problem,
    Record,
    open_index,
    parse_record,
    tabulate,
)
from capera_jax.data.lazy import LazySequence
from capera_jax.data.sources.activitynet import list_activitynet
from capera_jax.data.sources.capera import list_capera
from capera_jax.data.sources.folder import folder_state, list_folder
from capera_jax.data.sources.listing import Annotations, Entry, Listing, Missing, References, Unseen
from capera_jax.data.sources.published import list_published, published_state
from capera_jax.data.sources.synthetic import list_synthetic
from capera_jax.errors import DamagedCache, InputError, first_few
from capera_jax.media.feature_files import FeatureRows, read_features
from capera_jax.media.frame_folders import with_duration
from capera_jax.media.video import Media
from capera_jax.storage import files
from capera_jax.storage.derived import Derived

log = logging.getLogger(__name__)

SPLIT_RULES = 2  # Version 1 took each split as the readers give it, without `assign_splits`.
_EARLIER = "earlier:"  # It begins the key of a set that is divided by version 1.
_KEEPS_ITS_SPLIT = (
    "This run keeps the split that an earlier release gave its data. A new run would put %s in "
    "other splits, to keep test clips and their copies out of train. For scores without that leak, "
    "train again in a new --workdir."
)
_MAY_HAVE_SEEN = (
    "The release that trained this model put %s in other splits. If it was trained on a version of "
    "this data, it may have seen clips that are now held out; then train again in a new --workdir."
)

_opening = threading.Lock()  # Shared by all splits, since a lock of its own would not pickle.


@dataclass(frozen=True)
class DataSpec:
    name: str
    source: str = ""
    skip_bad: bool = False
    validation: bool = True  # False: what would be carved from train stays in it.
    scene: str = "clips"  # This and `examples` are for `synthetic`.
    examples: int = 2048
    fps: float = 30.0  # Of a `folder`'s clips that are folders of frames.
    captions_only: bool = False  # No training video is opened, and the others may be absent.
    # The data digest of a run that began before SPLIT_RULES. If the set that the earlier rules give
    # has this digest, then that set is opened, so that the run keeps the split that it had.
    earlier_digest: str = ""
    split_rules: int = SPLIT_RULES

    @property
    def path(self) -> Path:
        if "://" in self.source:
            raise InputError(f"data.source must be a folder. Copy or mount {self.source} as one.")
        return Path(self.source or f"data/{self.name}").expanduser()

    @property
    def settles_splits(self) -> bool:
        return self.split_rules == SPLIT_RULES

    @functools.cached_property
    def published(self) -> list[Path]:
        """The caption files of a `folder` that holds a benchmark, rather than metadata."""
        return published.caption_files(self.path)


class Source(NamedTuple):
    listing: Callable[[DataSpec, Path], Listing]  # The path is the cache_dir.
    carves_validation: bool = False  # Whether its `val` is a part of its authors' training set.


def _list_capera(spec: DataSpec, cache_dir: Path) -> Listing:
    downloads = files.local(cache_dir) / "downloads"
    return list_capera(spec.path, downloads, not spec.captions_only, spec.settles_splits)


def _list_activitynet(spec: DataSpec, cache_dir: Path) -> Listing:
    return list_activitynet(spec.path, Derived.within(cache_dir), spec.settles_splits)


def _list_folder(spec: DataSpec, cache_dir: Path) -> Listing:
    if spec.published:
        root = published.root(spec.path)
        return list_published(root, spec.published, spec.fps, spec.settles_splits)
    return list_folder(spec.path, spec.fps, spec.settles_splits)


SOURCES = {
    "capera": Source(_list_capera, carves_validation=True),
    "activitynet": Source(_list_activitynet, carves_validation=True),
    "folder": Source(_list_folder),
    "synthetic": Source(lambda spec, _: list_synthetic(spec.scene, spec.examples)),
}


class Split:
    """Examples and their media. It can be pickled, and read from many threads."""

    def __init__(self, table: pa.Table, root: Path, folder: Path, tfds_split: str) -> None:
        self._records, self._root = table["record"], root
        self._folder, self._tfds_split = folder, tfds_split
        self._tfds_records: Sequence[dict[str, Any]] | None = None
        self.event_counts: Int[np.ndarray, " examples"] = table["events"].to_numpy()
        self.caption_counts: Int[np.ndarray, " examples"] = table["captions"].to_numpy()

    def __len__(self) -> int:
        return len(self._records)

    def _record(self, i: int) -> Record:
        return parse_record(self._records[i].as_py())

    @property
    def examples(self) -> Sequence[Example]:
        return LazySequence(lambda i: self._record(i).example, range(len(self)))

    def events(self) -> Iterator[Event]:
        return (event for example in self.examples for event in example.events)

    def captions(self) -> Iterator[str]:
        return (caption for event in self.events() for caption in event.captions)

    def with_events(self, events: Mapping[int, tuple[Event, ...]]) -> "Split":
        """The same media, with these events alone. They are given by their examples' places."""

        def changed(i: int) -> Record:
            record = self._record(i)
            return replace(record, example=replace(record.example, events=events.get(i, ())))

        table = tabulate([changed(i) for i in range(len(self))])
        return Split(table, self._root, self._folder, self._tfds_split)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tfds_records": None}

    def media(self, i: int) -> Media:
        """A clip's encoded bytes, or where a long video or a folder of frames lies."""
        record = self._record(i)
        if record.path:
            return with_duration(self._root / record.path, record.example.duration)
        try:
            clip = self._open_records()[i % len(self)]["clip"]
            if files.bytes_digest(clip) != record.example.digest:
                raise ValueError("it gives another clip")
        except Exception as error:  # TFDS and ArrayRecord raise nearly anything.
            if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
                raise  # Trouble in reaching the files is no damage.
            files.discard(self._folder / INDEX_FILE)
            raise DamagedCache(f"The prepared set {self._folder} cannot be read.") from error
        return clip

    def _open_records(self) -> Sequence[dict[str, Any]]:
        with _opening:
            if self._tfds_records is None:
                from capera_jax.data.builders import data_source  # Imports TFDS, which is slow.

                self._tfds_records = data_source(files.local(self._folder), self._tfds_split)
        return self._tfds_records

    def features(self, i: int) -> FeatureRows:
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
    split_rules: int = SPLIT_RULES

    def shared_media(self, split: str) -> list[str]:
        """The videos of a split whose content also lies in another, byte for byte."""

        def find() -> list[str]:
            others = (stored.examples for name, stored in self.splits.items() if name != split)
            digests = {example.digest for examples in others for example in examples} - {""}
            return [e.id for e in self.splits[split].examples if e.digest in digests]

        return self.derived.value("shared", find, split)


def prepare(spec: DataSpec, cache_dir: Path, key: str = "") -> Dataset:
    """Opens the prepared set for the source as it is now, building it first if there is none.

    `key` names the set that another host made from its copy, whose files have other dates.
    """
    if spec.name not in SOURCES:
        *others, last = SOURCES
        raise InputError(
            f"data.name is {spec.name!r}. Use {', '.join(others)} or {last}. MSR-VTT, MSVD, "
            "VATEX, YouCook2 and COCO are each a folder."
        )
    cache_dir = files.location(cache_dir)
    earlier_spec = replace(spec, split_rules=1)
    if key.startswith(_EARLIER):
        return _prepare(earlier_spec, cache_dir, key.removeprefix(_EARLIER))
    if spec.earlier_digest and not key:
        earlier = None
        with contextlib.suppress(InputError):  # Today's rules report it, if it still holds.
            earlier = _prepare(earlier_spec, cache_dir, "")
        if earlier and earlier.digest == spec.earlier_digest:
            _warn_of_moved_videos(spec, earlier, cache_dir, _KEEPS_ITS_SPLIT)
            return replace(earlier, key=_EARLIER + earlier.key)
        if earlier:
            _warn_of_moved_videos(spec, earlier, cache_dir, _MAY_HAVE_SEEN)
    return _prepare(spec, cache_dir, key)


def _warn_of_moved_videos(spec: DataSpec, earlier: Dataset, cache_dir: Path, message: str) -> None:
    """Names the videos that today's rules put in another split than `earlier` has them in."""

    def find_moved() -> list[str]:
        try:
            today = SOURCES[spec.name].listing(spec, cache_dir).splits
        except InputError:  # What a new run would be refused for does not stop a stored one.
            return []
        held_out = ["test"] if _merges_validation(spec) else ["val", "test"]
        now = {(split, entry.id) for split in held_out for entry in today[split]}
        then = {(split, e.id) for split in held_out for e in earlier.splits[split].examples}
        then |= {(split, name) for split in held_out for name in earlier.left_out[split]}
        return sorted({name for _, name in now ^ then})

    # Without its videos, a set for training on captions alone has empty splits.
    lacks_videos = spec.captions_only and not earlier.splits["test"]
    if not lacks_videos and (moved := earlier.derived.value("moved", find_moved)):
        log.warning(message, first_few(moved))


def _prepare(spec: DataSpec, cache_dir: Path, key: str) -> Dataset:
    derived = Derived.within(cache_dir)

    @functools.cache
    def listing() -> Listing:
        listed = SOURCES[spec.name].listing(spec, cache_dir)
        return _without_training_media(listed) if spec.captions_only else listed

    is_leaders_key = bool(key)
    if spec.name == "folder":  # It may be of any size, so it is listed only when it has changed.
        root = published.root(spec.path) if spec.published else metadata.root(spec.path)
        references: References = {}
        key = key or _folder_key(spec, root, listing, derived)
    else:
        root, references = listing().root, listing().references
        key = key or _key(listing())

    # A bucket's set is built and read on this host's disk. Otherwise these two are one folder.
    shared = cache_dir / "datasets" / spec.name / key / FORMAT_VERSION
    folder = files.local(shared)
    if not _is_whole(folder) and _is_whole(shared):
        log.info("Downloading %s", shared)
        files.copy(shared, folder, last=INDEX_FILE)
    if spec.settles_splits and not is_leaders_key and _was_misread(shared, listing, derived):
        # The misread set stays, for the runs that were trained on it.
        return _prepare(spec, cache_dir, f"{key}-{READERS}")
    if not _is_whole(folder):
        _build(spec, listing(), key, cache_dir)
    if not _is_whole(shared):
        log.info("Uploading %s", shared)
        files.copy(folder, shared, last=INDEX_FILE)
    try:
        return _open(spec, shared, root.absolute(), references, derived)
    except DamagedCache:
        files.discard(shared / INDEX_FILE)
        raise


def _was_misread(shared: Path, listing: Callable[[], Listing], derived: Derived) -> bool:
    folder = files.local(shared)
    if not _is_whole(folder):
        return False
    try:
        if open_index(folder, derived)[0].readers == READERS:
            return False
        own = derived.of(files.file_digest(folder / INDEX_FILE))
        return own.value("misread", lambda: is_misread(listing(), Index.read(folder)))
    except DamagedCache:  # Opening the set reports it, and has it made again.
        return False


def _merges_validation(spec: DataSpec) -> bool:
    return not spec.validation and SOURCES[spec.name].carves_validation


def _folder_key(
    spec: DataSpec, root: Path, listing: Callable[[], Listing], derived: Derived
) -> str:
    if spec.published:
        state = published_state(root, spec.published)
    else:
        state = folder_state(spec.path, listing, derived)
    affects = state, spec.captions_only, spec.fps, spec.split_rules
    return derived.of("folders").value("key", lambda: _key(listing()), *affects)


def _is_whole(folder: Path) -> bool:
    return (folder / INDEX_FILE).exists()


def _without_training_media(listing: Listing) -> Listing:
    """For training on captions alone. A split whose videos are all absent is left empty."""
    splits = {
        split: [] if all(isinstance(entry.media, Missing) for entry in entries) else entries
        for split, entries in listing.splits.items()
    }
    splits["train"] = [replace(entry, media=Unseen()) for entry in listing.splits["train"]]
    return replace(listing, splits=splits)


def _key(listing: Listing) -> str:
    """Changes when any file or caption does."""

    def state(entry: Entry) -> tuple[Any, ...]:
        return entry.id, entry.duration, entry.media.stamp, [vars(event) for event in entry.events]

    return files.digest({name: list(map(state, split)) for name, split in listing.splits.items()})


def _build(spec: DataSpec, listing: Listing, key: str, cache_dir: Path) -> None:
    from capera_jax.data.builders import build  # Imports TFDS, which is slow.

    try:
        build(listing, files.local(cache_dir) / "datasets", spec.name, key, spec.skip_bad)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
            way_out = "Choose another folder: --config.cache_dir=DIR"
            raise InputError(f"Cannot write in {cache_dir}: {error}. {way_out}") from None
        raise


def _open(
    spec: DataSpec, folder: Path, root: Path, written: References, derived: Derived
) -> Dataset:
    summary, tables = open_index(files.local(folder), derived)
    summary.check(spec.skip_bad)
    _report_left_out(summary.problems, files.local(folder))
    # Each split is made of stored ones, so that both choices of validation share the videos.
    merged = _merges_validation(spec)
    made_of = {split: [split] for split in SPLITS}
    if merged:
        made_of |= {"train": ["train", "val"], "val": []}
    splits, left_out, references = {}, {}, {}
    for split, stored in made_of.items():
        table = pa.concat_tables([tables[name] for name in stored] or [tabulate([])])
        tfds_split = "+".join(name for name in stored if len(tables[name]))
        splits[split] = Split(table, root, folder, tfds_split)
        left_out[split] = [problem.id for problem in summary.problems if problem.split in stored]
        if written:
            references[split] = _joined(written, stored, without=set(left_out[split]))
    digest = files.digest([spec.name, summary.digest, merged])
    width = max(summary.widths.values(), default=None)
    key, rules = folder.parent.name, spec.split_rules
    return Dataset(
        spec.name, digest, splits, left_out, width, references, derived.of(digest), key, rules
    )


def _joined(written: References, splits: list[str], without: set[str]) -> list[Annotations]:
    """The references of these splits as those of one, annotator by annotator."""
    return [
        {id: events for part in parts for id, events in part.items() if id not in without}
        for parts in zip(*(written[split] for split in splits), strict=True)
    ]


def _report_left_out(problems: list[Problem], folder: Path) -> None:
    if not problems:
        return
    path = folder / "left_out.txt"
    if not path.exists():
        files.write_bytes(path, "".join(f"{p.split}\t{p.message}\n" for p in problems).encode())
    first = first_few([problem.message.removesuffix(".") for problem in problems])
    log.warning("%s videos are left out: %s. See %s", f"{len(problems):,}", first, path)
