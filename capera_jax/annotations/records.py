"""What every data set is made of, whatever files it came from."""

from dataclasses import dataclass

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Event:
    """A span of a video, in seconds, and what was written about it."""

    start: float
    end: float
    captions: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    """A video and its events in order of time. A clip is a video with one event."""

    id: str  # Unique within a split. It may give away the answer, so no model ever sees it.
    digest: str  # Of the media's content.
    duration: float
    events: tuple[Event, ...]
    label: str = ""  # The class, where the data set has classes; for reports only.
