"""What a source holds, found out without decoding any of its media."""

import math
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from capera_jax.annotations.copies import Location
from capera_jax.annotations.records import Event
from capera_jax.errors import MediaError
from capera_jax.media.frame_folders import photos_in
from capera_jax.storage.files import digest, file_digest

MAX_CLIP_BYTES = 32 << 20  # A larger file stays where it is.
SPLIT_RULES = 2  # Version 1 took each split as the readers give it, without `assign_splits`.

AnnotatorEvents = dict[str, tuple[Event, ...]]  # One annotator's events, by video id.
SplitReferences = dict[str, list[AnnotatorEvents]]  # The annotators of each split.


@dataclass(frozen=True)
class Clip:
    """Encoded bytes, which are copied into the prepared set."""

    name: str  # For messages.
    stamp: str  # Changes when the content does.
    size: int
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Link:
    """A long video, a folder of frames or a feature file, which stays in the source folder."""

    path: str  # From the source folder, so that the folder can move.
    version: str
    group: str | None = None  # Within an HDF5 file.

    @property
    def stamp(self) -> str:
        return f"{self.path}:{self.group}:{self.version}"


@dataclass(frozen=True)
class Missing:
    name: str
    cause: str = "missing"
    expected: bool = False  # Left out without `skip_bad`.

    @property
    def stamp(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Unseen:
    """Stands for the media of an example whose captions alone are wanted."""

    stamp = "unseen"


@dataclass(frozen=True)
class Entry:
    id: str
    media: Clip | Link | Missing | Unseen
    events: tuple[Event, ...]  # One that ends at inf ends with the video.
    label: str = ""
    duration: float | None = None  # Where the annotations state it.


@dataclass(frozen=True)
class Listing:
    root: Path
    splits: dict[str, list[Entry]]
    features: bool = False  # Whether links lead to features rather than to videos.
    references: SplitReferences = field(default_factory=dict)


def without_duration(event: Event) -> Event:
    """A feature file has no duration, so the whole of it is the span from 0 to 0, as in a photo."""
    is_whole = event.start == 0 and event.end == math.inf
    return Event(0, 0, event.captions) if is_whole else event


def stamp(path: str | Path) -> str:
    """The change time also shows a mended permission, and an edit that kept the file's date."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        return digest([(photo.name, stamp(photo)) for photo in photos_in(Path(path))])
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def link_to(root: Path, place: Location) -> Link:
    return Link(place.path, stamp(root / place.path), place.group)


def content_digest(path: Path) -> str | None:
    """None for a file that cannot be read, which the listing then explains."""
    return file_digest(path) if path.is_file() and os.access(path, os.R_OK) else None


def media_file(root: Path, name: str, link: bool = False) -> Clip | Link | Missing:
    """A file in the source folder, to be copied if it is small and no `link` is asked for."""
    path = root / name
    try:
        size = path.stat().st_size
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return Missing(str(path))
    except OSError as error:
        return Missing(str(path), str(error.strerror))
    if link or size > MAX_CLIP_BYTES or not path.is_file():
        return Link(name, stamp(path))

    def read() -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise MediaError(f"{path}: {error.strerror}.") from None

    return Clip(str(path), stamp(path), size, read)
