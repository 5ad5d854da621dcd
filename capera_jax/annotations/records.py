"""What every data set is made of, whatever files it came from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from capera_jax.storage.documents import Document

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Event:
    """A span of a video, in seconds, and what was written about it."""

    start: float
    end: float
    captions: tuple[str, ...]


@dataclass(frozen=True)
class Annotation:
    """All that a caption file says of one video. A whole clip is an event that ends at inf."""

    events: tuple[Event, ...]
    duration: float = math.inf  # Where the file gives none.
    split: str | None = None
    file: str = ""  # The name of its media, where that is not its id.
    may_be_absent: bool = False  # As in the benchmarks, of which most copies lack some videos.
    split_is_assigned: bool = False  # Whether we dealt out `split`, which the file leaves open.
    implied_split: str | None = None  # As the file spells it. New runs take it for `split`.
    unused_span: tuple[float, float] | None = None  # It may be where the clip was cut from.


Annotations = dict[str, Annotation]  # By video id, in the order of the file.


class Format(NamedTuple):
    """A format of caption file: a function that recognises such a file, and one that reads it."""

    recognises: Callable[[Document], bool]
    read: Callable[[Document], Annotations]


@dataclass(frozen=True)
class Example:
    """A video and its events in order of time. A clip is a video with one event."""

    id: str  # Unique within a split. It may give away the answer, so no model ever sees it.
    digest: str  # Of the media's content.
    duration: float
    events: tuple[Event, ...]
    label: str = ""  # The class, where the data set has classes; for reports only.


def whole_clip(captions: tuple[str, ...], split: str | None = None, file: str = "") -> Annotation:
    return Annotation((Event(0, math.inf, captions),), split=split, file=file)
