"""The records that a search returns, and how the command line prints them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from capera_jax.catalogue.records import Answer, Match
from capera_jax.errors import printable
from capera_jax.inference.transcripts import Row, measurements
from capera_jax.pages.rendering import clock
from capera_jax.text.formats import as_json


@dataclass(frozen=True)
class Hit:
    """A moment that a search found. It has its row's fields, with None for those the row lacks.

    `time` is that of the frame that matches best, and `confident` is False where the moment
    probably does not show the thing. `flight` identifies the video or the photo. `corrected` says
    that a person wrote the caption.
    """

    query: str
    rank: int
    score: float | None
    id: int
    flight: str
    file: str
    start: float
    end: float
    time: float
    caption: str
    logprob: float | None
    online: bool
    confident: bool
    _row: Row = field(repr=False, hash=False)
    answers: Mapping[str, Answer] = field(hash=False)
    filmed: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    height: float | None = None
    speed: float | None = None
    altitude: float | None = None
    heading: float | None = None
    camera: str | None = None
    movers: list[dict[str, Any]] | None = field(default=None, hash=False)
    corrected: bool = False
    note: str | None = None
    mark: str | None = None

    @classmethod
    def of(cls, match: Match, query: str = "", rank: int = 1) -> Self:
        """Returns the hit for a match."""
        score, time, confident, footage, moment = match
        row: Row = {"query": query, "rank": rank, "score": score and round(score, 5)}
        row |= moment.row(footage.path) | {"id": moment.id, "time": round(time, 3)}
        row |= {"online": footage.online, "confident": confident, "flight": footage.digest}
        row |= {"filmed": footage.filmed} if footage.filmed else {}
        known = {one.name: row[one.name] for one in fields(cls) if one.name in row}
        return cls(**known, _row=row, answers=moment.answers)

    def row(self) -> Row:
        """Returns the row that `search --format=jsonl` prints."""
        return dict(self._row)


class Hits(list[Hit]):
    """The hits of one search, the best first. As a string, it is what the command prints."""

    def __init__(self, matches: Iterable[Match], query: str, left_out: str | None) -> None:
        super().__init__(Hit.of(match, query, rank) for rank, match in enumerate(matches, 1))
        self.query = query
        self.left_out = left_out  # A sentence that counts the moments a filter could not judge.

    @property
    def caveat(self) -> str | None:
        """What the user must be told if no hit is confident."""
        if not self:
            asked = f' for "{self.query}"' if self.query else ""
            return f"No moment passes the filter{asked}."
        if not any(hit.confident for hit in self):
            return f'No confident match for "{self.query}". These are only the nearest moments.'
        return None

    def __str__(self) -> str:
        lines = [self.query, self.caveat, *(f"{hit.rank:>3}. {_line(hit)}" for hit in self)]
        return "".join(f"{printable(line)}\n" for line in lines if line)


def as_jsonl(hits: Iterable[Hit]) -> str:
    """Returns a line of JSON for each hit."""
    return "".join(f"{as_json(hit.row())}\n" for hit in hits)


def _line(hit: Hit) -> str:
    score = "" if hit.score is None else f"{hit.score:.3f}  "
    offline = "" if hit.online else " (offline)"
    span = f" [{clock(hit.start)} - {clock(hit.end)}]" if hit.end else ""
    place = "" if hit.latitude is None else f" at {hit.latitude:.5f}, {hit.longitude:.5f}"
    caption = f": {hit.caption}" if hit.caption else ""
    answers = "".join(f" [{question} {text}]" for question, (text, _) in hit.answers.items())
    note = f" [Note: {' '.join(hit.note.split())}]" if hit.note else ""
    details = [
        not hit.confident and "not confident",
        hit.mark,
        hit.corrected and "corrected",
        hit.end and hit.score is not None and f"best at {clock(hit.time)}",
        *measurements(hit.row()),
        hit.filmed and f"filmed {hit.filmed[:10]}",
        f"id {hit.id}",
    ]
    listed = ", ".join(str(detail) for detail in details if detail)
    return f"{score}{hit.file}{offline}{span}{place}{caption}{answers}{note} ({listed})"
