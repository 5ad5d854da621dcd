"""Finds the prepared set for a source as it is now, and builds it if there is none."""

import contextlib
import errno
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax.annotations import metadata, published
from capera_jax.annotations.records import SPLITS
from capera_jax.data.checking import is_misread
from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.index import (
    FORMAT_VERSION,
    INDEX_FILE,
    READERS,
    Index,
    Problem,
    open_index,
    tabulate,
)
from capera_jax.data.sources.folder import file_stamps, metadata_digests
from capera_jax.data.sources.formats import SOURCES, DataSpec
from capera_jax.data.sources.listing import (
    AnnotatorEvents,
    Entry,
    Listing,
    Missing,
    SplitReferences,
    Unseen,
)
from capera_jax.data.sources.published import published_state
from capera_jax.errors import DamagedCache, InputError, first_few
from capera_jax.storage import files
from capera_jax.storage.cache import Cache

log = logging.getLogger(__name__)

_EARLIER = "earlier:"  # It begins the key of a set that is divided by version 1 of the rules.
_KEEPS_ITS_SPLIT = (
    "This run keeps the split that an earlier release gave its data. A new run would put %s in "
    "other splits, to keep test clips and their copies out of train. For scores without that leak, "
    "train again in a new --workdir."
)
_MAY_HAVE_SEEN = (
    "The release that trained this model put %s in other splits. If it was trained on a version of "
    "this data, it may have seen clips that are now held out; then train again in a new --workdir."
)


def prepare(spec: DataSpec, cache_dir: Path, key: str = "") -> Dataset:
    """Opens the prepared set for the source as it is now, building it first if there is none.

    `key` names the set that another host made from its copy, whose files have other dates.
    The source is then not read, so the set has none of a folder's labels.
    """
    if spec.name not in SOURCES:
        *others, last = SOURCES
        raise InputError(
            f"data.name is {spec.name!r}. Use {', '.join(others)} or {last}. MSR-VTT, MSVD, "
            "VATEX, YouCook2 and COCO are each a folder."
        )
    cache = Cache(files.location(cache_dir))
    today, earlier = _Preparer(spec, cache), _Preparer(replace(spec, split_rules=1), cache)
    if key:
        preparer = earlier if key.startswith(_EARLIER) else today
        return preparer.prepare(key.removeprefix(_EARLIER))
    if spec.earlier_digest:
        with contextlib.suppress(InputError):  # Today's rules report it, if it still holds.
            dataset = earlier.prepare()
            if dataset.digest == spec.earlier_digest:
                today.warn_of_moved_videos(dataset, _KEEPS_ITS_SPLIT)
                return replace(dataset, key=_EARLIER + dataset.key, labels=earlier.labels())
            today.warn_of_moved_videos(dataset, _MAY_HAVE_SEEN)
    return replace(today.prepare(), labels=today.labels())


@dataclass(frozen=True)
class _Preparer:
    spec: DataSpec
    cache: Cache

    @cached_property
    def listing(self) -> Listing:
        listing = SOURCES[self.spec.name](self.spec, self.cache)
        return _without_training_media(listing) if self.spec.captions_only else listing

    def prepare(self, given_key: str = "") -> Dataset:
        spec = self.spec
        if spec.name == "folder":  # It may be of any size, so it is listed only when it changes.
            root = published.root(spec.path) if spec.published else metadata.root(spec.path)
            key, references = given_key or self._folder_key(root), {}
        else:
            root, references = self.listing.root, self.listing.references
            key = given_key or _key(self.listing)

        folder = self._fetch(key)
        if spec.settles_splits and not given_key and self._was_misread(files.local(folder)):
            # The misread set stays, for the runs that were trained on it.
            return self.prepare(f"{key}-{READERS}")
        if not _is_whole(files.local(folder)):
            self._build(key)
        if not _is_whole(folder):
            log.info("Uploading %s", folder)
            files.copy(files.local(folder), folder, last=INDEX_FILE)
        try:
            return self._open(folder, root.absolute(), references)
        except DamagedCache:
            files.discard(folder / INDEX_FILE)
            raise

    def labels(self) -> dict[str, list[list[str]]]:
        """Returns the classes in a folder's metadata, which is parsed only if it has changed."""
        if self.spec.name != "folder" or self.spec.published:
            return {}
        return self.cache.value(
            "labels", lambda: self.listing.labels, metadata_digests(self.spec.path)
        )

    def warn_of_moved_videos(self, earlier: Dataset, message: str) -> None:
        """Names the videos that today's rules put in another split than `earlier` has them in."""

        def find_moved() -> list[str]:
            try:
                today = self.listing.splits
            except InputError:  # What a new run would be refused for does not stop a stored one.
                return []
            held_out = ["val", "test"] if self.spec.validation else ["test"]
            now = {(split, entry.id) for split in held_out for entry in today[split]}
            then = {(split, e.id) for split in held_out for e in earlier.splits[split].examples}
            then |= {(split, name) for split in held_out for name in earlier.left_out[split]}
            return sorted({name for _, name in now ^ then})

        # Without its videos, a set for training on captions alone has empty splits.
        lacks_videos = self.spec.captions_only and not earlier.splits["test"]
        if not lacks_videos and (moved := earlier.cache.value("moved", find_moved)):
            log.warning(message, first_few(moved))

    def _folder_key(self, root: Path) -> str:
        spec = self.spec

        def file_names() -> list[str]:
            return [entry.id for entries in self.listing.splits.values() for entry in entries]

        if spec.published:
            state = published_state(root, spec.published)
        else:
            digests = metadata_digests(spec.path)
            names = self.cache.value("files", file_names, digests)
            state = files.digest([digests, file_stamps(root, names)])
        affects = state, spec.captions_only, spec.fps, spec.split_rules
        return self.cache.value("key", lambda: _key(self.listing), *affects)

    def _fetch(self, key: str) -> Path:
        """Returns a set's folder. A bucket's set is built and read on this host's disk."""
        folder = self.cache.cache_dir / "datasets" / self.spec.name / key / FORMAT_VERSION
        if not _is_whole(files.local(folder)) and _is_whole(folder):
            log.info("Downloading %s", folder)
            files.copy(folder, files.local(folder), last=INDEX_FILE)
        return folder

    def _was_misread(self, folder: Path) -> bool:
        def check() -> bool:
            return is_misread(self.listing, Index.read(folder))

        with contextlib.suppress(DamagedCache):  # Opening the set reports the damage.
            if _is_whole(folder) and open_index(folder, self.cache)[0].readers != READERS:
                return self.cache.value("misread", check, files.file_digest(folder / INDEX_FILE))
        return False

    def _build(self, key: str) -> None:
        from capera_jax.data.builders import build  # TFDS is slow to import.

        listing, cache_dir = self.listing, self.cache.cache_dir
        root = files.local(cache_dir) / "datasets"
        try:
            build(listing, root, self.spec.name, key, self.spec.skip_bad)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
                way_out = "Choose another folder: --config.cache_dir=DIR"
                raise InputError(f"Cannot write in {cache_dir}: {error}. {way_out}") from None
            raise

    def _open(self, folder: Path, root: Path, written: SplitReferences) -> Dataset:
        spec = self.spec
        summary, tables = open_index(files.local(folder), self.cache)
        summary.check(spec.skip_bad)
        _report_left_out(summary.problems, files.local(folder))
        # Each split is made of stored ones, so that both choices of validation share the videos.
        made_of = {split: [split] for split in SPLITS}
        filled = {name for name, table in tables.items() if len(table["events"])}
        if not spec.validation:
            made_of |= {"train": ["train", "val"], "val": []}
            train, val = tables["train"], tables["val"]
            joined = {column: np.concatenate([train[column], val[column]]) for column in train}
            tables |= {"train": joined, "val": tabulate([])}
        splits, left_out, references = {}, {}, {}
        for split, stored in made_of.items():
            tfds_split = "+".join(name for name in stored if name in filled)
            splits[split] = Split(tables[split], root, folder, tfds_split)
            left_out[split] = [p.id for p in summary.problems if p.split in stored]
            if written:
                references[split] = _joined(written, stored, without=set(left_out[split]))
        digest = files.digest([spec.name, summary.digest, not spec.validation])
        width = max(summary.widths.values(), default=None)
        cache, key = self.cache.scoped(digest), folder.parent.name
        return Dataset(
            spec.name, digest, splits, left_out, width, references, cache, key, spec.split_rules
        )


def _is_whole(folder: Path) -> bool:
    return (folder / INDEX_FILE).exists()


def _without_training_media(listing: Listing) -> Listing:
    """Returns a listing for training on captions alone. A split with no video is left empty."""
    splits = {
        split: [] if all(isinstance(entry.media, Missing) for entry in entries) else entries
        for split, entries in listing.splits.items()
    }
    splits["train"] = [replace(entry, media=Unseen()) for entry in listing.splits["train"]]
    return replace(listing, splits=splits)


def _key(listing: Listing) -> str:
    """Returns a name for the prepared set that changes when any file or caption does."""

    def state(entry: Entry) -> tuple[Any, ...]:
        return entry.id, entry.duration, entry.media.stamp, [vars(event) for event in entry.events]

    return files.digest({name: list(map(state, split)) for name, split in listing.splits.items()})


def _joined(
    written: SplitReferences, splits: list[str], without: set[str]
) -> list[AnnotatorEvents]:
    """Returns the references of these splits as those of one, annotator by annotator."""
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
