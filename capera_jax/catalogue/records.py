"""Defines the records of a catalogue. schema.sql explains the fields that are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.stamps import has_stamp
from capera_jax.errors import printable
from capera_jax.inference.transcripts import Row, motion_fields
from capera_jax.media.motion.records import Motion
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Fix, Place, Track

# Raise one when a change to our code gives other results. `index` then does that work again.
EVENTS_VERSION = 3  # It covers the events, and their captions and answers.
PICTURES_VERSION = 2  # It covers the embeddings, the thumbnails and the motion.
GEOTAGS_VERSION = 4

MARKS = ("confirmed", "rejected")
WRITTEN = ("corrected", "note", "mark")  # A row has these fields where a person has set them.


class Copy(NamedTuple):
    """A path at which some footage has been seen."""

    digest: str
    path: Path
    name: Path
    stamp: str
    log_stamp: str

    @property
    def stamps(self) -> tuple[str, str]:
        """The stamps of the file and of its log."""
        return self.stamp, self.log_stamp

    def is_online(self) -> bool:
        """Returns whether the file is still at this path, and looks unchanged."""
        return has_stamp(self.path, self.stamp)


class UnreadableFile(NamedTuple):
    """A file or a folder that could not be read, and the reason."""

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
    probability: float | None = None

    @property
    def span(self) -> Span:
        """The start and the end, in seconds."""
        return self.start, self.end


class CloseUp(NamedTuple):
    """The embedding of a mover, cut from the frame of this time."""

    time: float
    embedding: Float[np.ndarray, " width"]


class Pictures(NamedTuple):
    """What one moment's pixels give with no captioner: embeddings, a thumbnail, and its motion."""

    times: Float[np.ndarray, " frames"]
    frames: Float[np.ndarray, "frames width"]
    thumbnail: bytes
    close_ups: Sequence[CloseUp] = ()
    motion: Motion | None = None  # A photo has none, and nor has what version 1 made.
    version: int = PICTURES_VERSION

    def with_close_ups(
        self,
    ) -> tuple[Float[np.ndarray, " pictures"], Float[np.ndarray, "pictures width"]]:
        """Returns the times and the embeddings of the frames, and then those of the close-ups."""
        times = np.array([*self.times, *(one.time for one in self.close_ups)])
        return times, np.vstack([self.frames, *(one.embedding for one in self.close_ups)])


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


class Correction(NamedTuple):
    """What a person wrote of a span. None leaves a field as it was, and "" clears it."""

    start: float
    end: float
    caption: str | None = None
    note: str | None = None
    mark: str | None = None


class Answer(NamedTuple):
    """A reply to a question. That to a yes-or-no question has the probability of yes."""

    text: str
    probability: float | None


@dataclass(frozen=True)
class Moment:
    """An event of a video, or a photo, with all that is known of it."""

    id: int
    start: float
    end: float
    caption: str  # It is empty, and has no logprob, in footage that was indexed for search alone.
    logprob: float | None
    thumbnail: bytes
    fix: Fix | None = None
    motion: Motion | None = None
    answers: Mapping[str, Answer] = field(default_factory=dict)  # The keys are the questions.
    corrected: bool = False  # Whether a person wrote the caption, which then has no logprob.
    note: str = ""
    mark: str = ""  # It is one of `MARKS`, or empty.

    @property
    def place(self) -> Place | None:
        """Where the camera was, if that is known."""
        return self.fix.place if self.fix else None

    def row(self, file: Path | str) -> Row:
        """Returns the row that `caption` gives, the fields of each answer, and a person's."""
        row: Row = {"file": str(file), "start": self.start, "end": self.end}
        row |= {"caption": self.caption, "logprob": self.logprob}
        if fix := self.fix:
            row |= _known(fix.fields())
        if self.motion:
            row |= motion_fields(*self.motion)
        for question, answer in self.answers.items():
            row |= _known(dict(zip(answer_fields(question), answer, strict=True)))
        return row | {name: value for name in WRITTEN if (value := getattr(self, name))}


class Match(NamedTuple):
    """A moment that was found, with its footage. `time` is that of the frame that matches best.

    `confident` is False where the moment probably does not show what was asked for. A moment that
    was only listed has no score.
    """

    score: float | None
    time: float
    confident: bool
    footage: FootageRecord
    moment: Moment


def answer_fields(question: str) -> tuple[str, str]:
    """Returns the names of the fields that hold a question's answer and its probability."""
    return f"answer: {printable(question)}", f"probability: {printable(question)}"


def _known(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value is not None}
