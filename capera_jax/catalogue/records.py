"""Defines the records of a catalogue. schema.sql explains the fields that are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.errors import printable
from capera_jax.inference.transcripts import PLACE, Row
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Place, Track

# Raise one when a change to our code gives other results. `index` then does that work again.
EVENTS_VERSION, PICTURES_VERSION, GEOTAGS_VERSION = 2, 1, 2


def stamp_of(path: Path) -> str:
    """Returns a file's size and modification time, which show whether it has changed."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def has_stamp(path: Path, stamp: str) -> bool:
    """Returns whether a file is there and looks unchanged, without opening it."""
    try:
        return stamp_of(path) == stamp
    except OSError:
        return False


class Copy(NamedTuple):
    """A path at which some footage has been seen."""

    digest: str
    path: Path
    name: Path
    stamp: str
    log_stamp: str

    def is_online(self) -> bool:
        """Returns whether the file is still at this path, and looks unchanged."""
        return has_stamp(self.path, self.stamp)


class UnreadableFile(NamedTuple):
    """A file that could not be decoded, and the reason."""

    path: Path
    name: Path
    stamp: str
    problem: str


class Method(NamedTuple):
    """The kind of an analysis, and the model, question and version of the code that made it."""

    kind: Literal["events", "captions", "answers"]
    model: str = ""
    question: str = ""
    version: int = EVENTS_VERSION


class EventResult(NamedTuple):
    """One result of an analysis: a span, and the caption or the answer that a model gave it."""

    start: float
    end: float
    text: str = ""
    logprob: float | None = None

    @property
    def span(self) -> Span:
        """The start and the end, in seconds."""
        return self.start, self.end


class Pictures(NamedTuple):
    """The embedded frames and the thumbnail of one moment."""

    times: Float[np.ndarray, " frames"]
    frames: Float[np.ndarray, "frames width"]
    thumbnail: bytes


class Geotags(NamedTuple):
    """When and where footage was filmed. `fixes` have times, and `track` is the line on a map."""

    filmed: str = ""
    fixes: Track = ()
    track: Sequence[Place] = ()
    version: int = GEOTAGS_VERSION


@dataclass(frozen=True)
class FootageRecord:
    """A video or a photo, which is identified by the digest of its content."""

    digest: str
    duration: float
    filmed: str
    has_captions: bool
    copies: Sequence[Copy]  # They are in the order in which they were first seen.

    @cached_property
    def _online_copy(self) -> Copy | None:
        return next(filter(Copy.is_online, self.copies), None)

    @property
    def online(self) -> bool:
        """Whether some copy of it can be opened now."""
        return self._online_copy is not None

    @property
    def path(self) -> Path:
        """The path of a copy that is online, or else the newest path at which it was seen."""
        return (self._online_copy or self.copies[-1]).path

    @property
    def name(self) -> Path:
        """The part of its path that may be shown to others."""
        return (self._online_copy or self.copies[-1]).name


@dataclass(frozen=True)
class Moment:
    """An event of a video, or a photo, with all that is known of it."""

    id: int
    start: float
    end: float
    caption: str  # It is empty, and has no logprob, in footage that was indexed for search alone.
    logprob: float | None
    thumbnail: bytes
    place: Place | None = None
    answers: Mapping[str, str] = field(default_factory=dict)  # The keys are the questions.

    def row(self, file: Path | str) -> Row:
        """Returns the row that `caption` gives, and a field for each answer."""
        span = {"file": str(file), "start": self.start, "end": self.end}
        place = dict(zip(PLACE, self.place, strict=True)) if self.place else {}
        answers = {answer_field(question): text for question, text in self.answers.items()}
        return span | {"caption": self.caption, "logprob": self.logprob} | place | answers


def answer_field(question: str) -> str:
    """Returns the name of the field or the column that holds the answers to a question."""
    return f"answer: {printable(question)}"
