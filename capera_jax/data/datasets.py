"""A prepared data set as it is read: its splits, with their examples and their media."""

import errno
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from capera_jax.annotations.records import SPLITS, Event, Example
from capera_jax.data.index import INDEX_FILE, Record, parse_record, tabulate
from capera_jax.data.lazy import LazySequence
from capera_jax.data.sources.listing import SPLIT_RULES, SplitReferences
from capera_jax.errors import DamagedCache, refuse_if
from capera_jax.media.feature_files import FeatureRows, read_features
from capera_jax.media.frame_folders import with_duration
from capera_jax.media.video import Media
from capera_jax.storage import files
from capera_jax.storage.cache import Cache, NamedArrays

_opening = threading.Lock()  # All splits share it, since a split with a lock would not pickle.


class Split:
    """The examples of one split, and their media. It can be pickled, and read from many threads."""

    def __init__(self, table: NamedArrays, root: Path, folder: Path, tfds_split: str) -> None:
        self._json, self._starts = table["json"], np.concatenate([[0], table["sizes"].cumsum()])
        self._root, self._folder, self._tfds_split = root, folder, tfds_split
        self._tfds_records: Sequence[dict[str, Any]] | None = None
        self.event_counts: Int[np.ndarray, " examples"] = table["events"]
        self.caption_counts: Int[np.ndarray, " examples"] = table["captions"]

    def __len__(self) -> int:
        return len(self.event_counts)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tfds_records": None}

    def _record(self, i: int) -> Record:
        i = range(len(self))[i]
        text = self._json[self._starts[i] : self._starts[i + 1]].tobytes().decode()
        return parse_record(json.loads(text))

    @property
    def examples(self) -> Sequence[Example]:
        """The examples, each of which is parsed when it is asked for."""
        return LazySequence(lambda i: self._record(i).example, range(len(self)))

    def events(self) -> Iterator[Event]:
        """Yields the events of all examples, in order."""
        return (event for example in self.examples for event in example.events)

    def captions(self) -> Iterator[str]:
        """Yields the captions of all events, in order."""
        return (caption for event in self.events() for caption in event.captions)

    def with_events(self, events: Mapping[int, tuple[Event, ...]]) -> "Split":
        """Returns the same media with only these events, which are given by example index."""

        def changed(i: int) -> Record:
            record = self._record(i)
            return replace(record, example=replace(record.example, events=events.get(i, ())))

        table = tabulate([changed(i) for i in range(len(self))])
        return Split(table, self._root, self._folder, self._tfds_split)

    def media(self, i: int) -> Media:
        """Returns a clip's encoded bytes, or the path of a long video or of a folder of frames."""
        record = self._record(i)
        if record.path:
            return with_duration(self._root / record.path, record.example.duration)
        try:
            clip = self._open_records()[i % len(self)]["clip"]
            if files.bytes_digest(clip) != record.example.digest:
                raise ValueError("it gives another clip")
        except Exception as error:  # TFDS and ArrayRecord raise nearly anything.
            if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
                raise  # Files that cannot be reached are not damaged.
            files.discard(self._folder / INDEX_FILE)
            raise DamagedCache(f"The prepared set {self._folder} cannot be read.") from error
        return clip

    def _open_records(self) -> Sequence[dict[str, Any]]:
        with _opening:
            if self._tfds_records is None:
                from capera_jax.data.builders import data_source  # TFDS is slow to import.

                self._tfds_records = data_source(files.local(self._folder), self._tfds_split)
        return self._tfds_records

    def features(self, i: int) -> FeatureRows:
        """Returns the features that the source supplies for an example.

        The rows are equal slices of the example's duration. A `folder`'s features have none, so
        their duration is 0, their whole is the event from 0 to 0, and an open end is inf.
        """
        record = self._record(i)
        assert record.path and record.rows, "this data set has videos, not features"
        return read_features(self._root / record.path, record.group)

    def rows(self, i: int) -> int:
        """Returns the number of rows in an example's supplied features."""
        return self._record(i).rows


@dataclass(frozen=True)
class Dataset:
    """An opened data set."""

    name: str
    digest: str  # It covers the content, the captions and the splits, wherever the files lie.
    splits: dict[str, Split]
    left_out: dict[str, list[str]]  # The ids of each split's missing or unreadable videos.
    feature_width: int | None  # It is set when the source supplies features rather than video.
    references: SplitReferences  # The annotations as written, for ActivityNet's own protocol.
    cache: Cache  # It holds results that follow from `digest`.
    key: str = ""  # It names the prepared set.
    split_rules: int = SPLIT_RULES
    # The classes of each event in a folder's metadata, by video id. Only the leader host has them.
    labels: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)

    def labels_of(self, video: Example) -> Sequence[Sequence[str]]:
        """Returns the classes of each of a video's events. An event may have none, or several."""
        stored = [video.label] if video.label else []
        return self.labels.get(video.id) or [stored] * len(video.events)

    def refuse_empty(self, split: str) -> None:
        """Refuses a split that has no videos."""
        filled = [name for name in SPLITS if self.splits[name].examples]
        refuse_if(
            split not in filled,
            f"The data has no {split} split. Choose from {', '.join(filled)} with --split.",
        )

    def refuse_features(self, purpose: str) -> None:
        """Refuses a set that has no frames, for a purpose that needs SigLIP to see them."""
        refuse_if(
            self.feature_width,
            f"{purpose} needs videos or photos, and this data set supplies only features, which "
            "SigLIP cannot compare with sentences. Give a data.source that holds the footage in "
            "their place.",
        )

    def shared_media(self, split: str) -> list[str]:
        """Returns the ids of a split's videos that also lie in another split, byte for byte."""

        def find() -> list[str]:
            others = (stored.examples for name, stored in self.splits.items() if name != split)
            digests = {example.digest for examples in others for example in examples} - {""}
            return [e.id for e in self.splits[split].examples if e.digest in digests]

        return self.cache.value("shared", find, split)

    def training_captions_json(self) -> bytes:
        """Returns a JSON list with a line for each training event, which lists its captions."""

        def encode() -> NamedArrays:
            as_json = json.JSONEncoder(ensure_ascii=False).encode
            lines = (as_json(event.captions).encode() for event in self.splits["train"].events())
            return {"json": np.frombuffer(b"[\n%s\n]\n" % b",\n".join(lines), np.uint8)}

        return self.cache.arrays("captions", encode)["json"].tobytes()
