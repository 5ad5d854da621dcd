"""Describes what a source holds, as far as that is known without decoding any of its media."""

import math
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from capera_jax.annotations.copies import Location
from capera_jax.annotations.records import Event, EventLabels
from capera_jax.errors import MediaError
from capera_jax.media.frame_folders import photos_in
from capera_jax.storage.files import digest, file_digest, file_stamp

MAX_CLIP_BYTES = 32 << 20  # A larger file stays where it is.
SPLIT_RULES = 2  # Version 1 took each split as the readers give it, without `assign_splits`.

AnnotatorEvents = dict[str, tuple[Event, ...]]  # One annotator's events, by video id.
SplitReferences = dict[str, list[AnnotatorEvents]]  # The annotators of each split.


@dataclass(frozen=True)
class Clip:
    """A small file, whose encoded bytes are copied into the prepared set."""

    name: str  # Messages call it by this name.
    stamp: str  # It changes when the content does.
    size: int
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Link:
    """A long video, a folder of frames or a feature file, which stays in the source folder."""

    path: str  # It starts from the source folder, so that the folder can move.
    version: str
    group: str | None = None  # The group within an HDF5 file.

    @property
    def stamp(self) -> str:
        """A text that changes when the file does."""
        return f"{self.path}:{self.group}:{self.version}"


@dataclass(frozen=True)
class Missing:
    """Stands for media that cannot be found or opened."""

    name: str
    cause: str = "missing"
    expected: bool = False  # If it is True, the video is left out even without `skip_bad`.

    @property
    def stamp(self) -> str:
        """A text that changes when the cause does."""
        return self.cause


@dataclass(frozen=True)
class Unseen:
    """Stands for the media of an example whose captions alone are wanted."""

    stamp = "unseen"


@dataclass(frozen=True)
class Entry:
    """One video of a source, with its events."""

    id: str
    media: Clip | Link | Missing | Unseen
    events: tuple[Event, ...]  # An event that ends at inf ends with the video.
    label: str = ""
    duration: float | None = None  # It is set if the annotations state it.


@dataclass(frozen=True)
class Listing:
    """The videos in each split of a source."""

    root: Path
    splits: dict[str, list[Entry]]
    features: bool = False  # Whether links lead to features rather than to videos.
    references: SplitReferences = field(default_factory=dict)
    # A user's classes, by video id. They stay out of the prepared set, so that they may change.
    labels: dict[str, EventLabels] = field(default_factory=dict)


def without_duration(event: Event) -> Event:
    """Gives an event that covers a whole feature file the span from 0 to 0, as in a photo."""
    is_whole = event.start == 0 and event.end == math.inf
    return Event(0, 0, event.captions) if is_whole else event


def stamp(path: str | Path) -> str:
    """Returns a text that changes when a file, or a folder of frames, does."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        return digest([(photo.name, stamp(photo)) for photo in photos_in(Path(path))])
    return file_stamp(status)


def link_to(root: Path, place: Location) -> Link:
    """Returns a link to media that stay in the source folder."""
    return Link(place.path, stamp(root / place.path), place.group)


def content_digest(path: Path) -> str | None:
    """Returns a file's digest, or None if it cannot be read, which the listing then explains."""
    return file_digest(path) if path.is_file() and os.access(path, os.R_OK) else None


def media_file(root: Path, name: str, link: bool = False) -> Clip | Link | Missing:
    """Describes a source's file, which will be copied if it is small and `link` is False."""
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
