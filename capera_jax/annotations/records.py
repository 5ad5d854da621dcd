"""The records that every data set is made of, whatever files it came from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from capera_jax.storage.documents import Document

SPLITS = ("train", "val", "test")
EventLabels = tuple[tuple[str, ...], ...]  # The classes of each of a video's events.


@dataclass(frozen=True)
class Event:
    """A span of a video, in seconds, and its captions."""

    start: float
    end: float
    captions: tuple[str, ...]


@dataclass(frozen=True)
class Annotation:
    """What a caption file says about one video. A whole clip is one event that ends at inf."""

    events: tuple[Event, ...]
    duration: float = math.inf  # It is inf if the file gives none.
    split: str | None = None
    file: str = ""  # The name of the media file, if that is not the video's id.
    may_be_absent: bool = False  # Most copies of a benchmark lack some of its videos.
    split_is_assigned: bool = False  # Whether we chose `split`, because the file gives none.
    implied_split: str | None = None  # From a folder or another column. New runs use it.
    unused_span: tuple[float, float] | None = None  # Times that may refer to a longer video.
    labels: EventLabels = ()  # It is empty if no event has a class.


Annotations = dict[str, Annotation]  # By video id, in the order of the file.


class Format(NamedTuple):
    """A format of caption file: a function that recognises such a file, and one that reads it."""

    recognises: Callable[[Document], bool]
    read: Callable[[Document], Annotations]


@dataclass(frozen=True)
class Example:
    """A video and its events in order of time. A clip is a video with one event."""

    id: str  # Unique within a split. It may give away the answer, so no model ever sees it.
    digest: str  # A hash of the media's content.
    duration: float
    events: tuple[Event, ...]
    label: str = ""  # The class, in a set whose classes are fixed. See `Dataset.labels_of`.


def whole_clip(captions: tuple[str, ...], split: str | None = None, file: str = "") -> Annotation:
    """Returns the annotation of a clip whose captions describe all of it."""
    return Annotation((Event(0, math.inf, captions),), split=split, file=file)
