"""The file in a prepared set that says what its records hold, so that none need be read.

It is not TFDS's `Metadata`, since a warm start would then import TFDS and parse it all, and it is
not the records, where each caption lies behind a clip's bytes and each time is rounded to float32.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from capera_jax.annotations.records import SPLITS, Event, Example
from capera_jax.errors import DamagedCache, InputError, first_few
from capera_jax.storage import checksums
from capera_jax.storage.cache import Cache, NamedArrays
from capera_jax.storage.files import digest, file_digest, write_bytes

# Raise it whenever the records, the index or the rendered scenes change.
FORMAT_VERSION = "1.0.0"
INDEX_FILE = "index.json"  # It is written last, so a set without it is not complete.
READERS = 2  # The version of the code that reads media. A set that states none has the first.


@dataclass(frozen=True)
class Record:
    """One example of a prepared set, and where its media lie."""

    example: Example
    path: str | None = None  # The path of linked media, from the source folder.
    group: str | None = None  # The group within an HDF5 file.
    rows: int = 0  # This and `width` are the shape of supplied features.
    width: int = 0


@dataclass(frozen=True)
class Problem:
    """Says why a video is left out."""

    split: str
    id: str
    message: str
    expected: bool = False  # If it is True, the video is left out even without `skip_bad`.


@dataclass(frozen=True)
class SetSummary:
    """Holds all of an index but its records."""

    digest: str
    problems: list[Problem]
    usable: int
    widths: dict[str, int]  # Each width of supplied features, under the id of a video that has it.
    readers: int

    def check(self, skip_bad: bool) -> None:
        """Raises unless the set is fit to use."""
        bad = [problem for problem in self.problems if not problem.expected]
        if not self.usable:
            first = first_few([problem.message for problem in self.problems], 3)
            raise InputError(f"None of the {len(self.problems):,} videos can be used: {first}")
        if bad and not skip_bad:
            lines = "".join(f"\n  {problem.split}: {problem.message}" for problem in bad)
            raise InputError(
                f"{len(bad):,} of the {self.usable + len(self.problems):,} videos are missing or "
                f"unreadable:{lines}\n"
                "Fetch or mend them, or go on without them: --config.data.skip_bad=True"
            )
        if len(self.widths) > 1:
            found = first_few([f"{width} in {name}" for name, width in self.widths.items()])
            raise InputError(f"The features differ in width: {found}. Use one extractor for all.")


@dataclass
class Index:
    """The records of a prepared set, and the videos that it leaves out."""

    records: dict[str, list[Record]] = field(default_factory=lambda: {s: [] for s in SPLITS})
    problems: list[Problem] = field(default_factory=list)
    digest: str = ""
    readers: int = READERS

    def write(self, folder: Path) -> None:
        """Writes the index with its checksum, which marks the set as complete."""
        examples = {s: [record.example for record in self.records[s]] for s in SPLITS}
        self.digest = digest(json.dumps(examples, default=vars))
        signed = checksums.signed(vars(self))
        write_bytes(folder / INDEX_FILE, json.dumps(signed, default=vars).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads a set's index, and raises DamagedCache if it is not as it was written."""
        try:
            saved = json.loads((folder / INDEX_FILE).read_bytes())
            if not checksums.is_intact(saved):
                raise ValueError("its checksum differs")
            records = {s: list(map(parse_record, saved["records"][s])) for s in SPLITS}
            problems = [Problem(**fields) for fields in saved["problems"]]
            return cls(records, problems, saved["digest"], saved.get("readers", 1))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DamagedCache(f"{folder / INDEX_FILE} cannot be read.") from error

    def summary(self) -> SetSummary:
        """Returns all that the index says of the set as a whole."""
        records = [record for split in SPLITS for record in self.records[split]]
        one_of_width = {record.width: record.example.id for record in records if record.width}
        widths = {id: width for width, id in one_of_width.items()}
        return SetSummary(self.digest, self.problems, len(records), widths, self.readers)


def open_index(folder: Path, cache: Cache) -> tuple[SetSummary, dict[str, NamedArrays]]:
    """Returns the summary and each split's table. Only the first opening parses the whole index."""
    cache = cache.scoped(file_digest(folder / INDEX_FILE))
    index = functools.cache(lambda: Index.read(folder))

    def table(split: str) -> NamedArrays:
        return cache.arrays(split, lambda: tabulate(index().records[split]))

    summary = cache.value("summary", lambda: asdict(index().summary()))
    summary["problems"] = [Problem(**problem) for problem in summary["problems"]]
    return SetSummary(**summary), {split: table(split) for split in SPLITS}


def tabulate(records: Sequence[Record]) -> NamedArrays:
    """Returns the records as JSON, end to end, with each one's size and counts."""
    texts = [json.dumps(record, default=vars).encode() for record in records]
    events = [record.example.events for record in records]
    return {
        "json": np.frombuffer(b"".join(texts), np.uint8),
        "sizes": np.fromiter(map(len, texts), np.int64),
        "events": np.fromiter(map(len, events), np.int32),
        "captions": np.array([sum(len(e.captions) for e in own) for own in events], np.int32),
    }


def parse_record(fields: dict[str, Any]) -> Record:
    """Returns the record that a JSON object describes, and uses the object up."""
    example = fields.pop("example")
    events = tuple(Event(e["start"], e["end"], tuple(e["captions"])) for e in example.pop("events"))
    return Record(Example(**example, events=events), **fields)
