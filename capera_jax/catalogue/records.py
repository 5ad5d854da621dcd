"""What a catalogue knows of a file, and of each moment in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from capera_jax.media.tracks import Place
from capera_jax.report.transcripts import PLACE, Row


@dataclass(frozen=True)
class File:
    """schema.sql explains the fields."""

    path: Path
    stamp: str
    log_stamp: str
    digest: str
    captioner: str = ""
    problem: str = ""
    duration: float = 0.0
    filmed: str = ""


@dataclass(frozen=True, eq=False)
class Moment:
    """An event of a video, or a photo."""

    start: float
    end: float
    caption: str  # Empty, and without a logprob, in a file that was indexed for search alone.
    logprob: float | None
    thumbnail: bytes
    frames: Float[np.ndarray, "frames width"]
    gist: Float[np.ndarray, " width"]
    place: Place | None = None

    def row(self, path: Path) -> Row:
        """As `caption` gives it."""
        span = {"file": str(path), "start": self.start, "end": self.end}
        place = dict(zip(PLACE, self.place, strict=True)) if self.place else {}
        return span | {"caption": self.caption, "logprob": self.logprob} | place


@dataclass(frozen=True)
class Entry:
    """All that one transaction enters."""

    file: File
    moments: Sequence[Moment] = ()
    track: Sequence[Place] = ()
