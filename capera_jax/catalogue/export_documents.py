"""Describes an export's moments in a page, a table and a GeoJSON, with nothing that is private."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from capera_jax.catalogue.records import Match, answer_fields
from capera_jax.inference.transcripts import FLIGHT, PLACE, Row
from capera_jax.media.towns import place_name
from capera_jax.pages.rendering import date_and_time, render
from capera_jax.text.formats import as_csv, as_json

PAGE, TABLE, GEOJSON = "index.html", "moments.csv", "moments.geojson"


@dataclass(frozen=True)
class Entry:
    """An exported moment. Its match has a fix only if places are to be sent."""

    number: int
    queries: Sequence[str]
    match: Match
    clip: str = ""  # This and `still` are the names of files, where those could be made.
    still: str = ""
    picture: bytes = b""  # It is the still as a JPEG that is small enough to embed in the page.
    problem: Literal["", "offline", "unreadable"] = ""

    @property
    def source(self) -> str:
        """The name of the footage's file. Its folder may be named for a person or a place."""
        return self.match.footage.name.name

    @property
    def town(self) -> str:
        """Where it was filmed, in words, or "" if that is unknown or private."""
        place = self.match.moment.place
        return place_name(place) if place else ""

    @property
    def date(self) -> str:
        """When the footage began, with the zone only where that is known."""
        filmed = self.match.footage.filmed
        return date_and_time(datetime.fromisoformat(filmed)) if filmed else ""


def documents(entries: Sequence[Entry], places: bool) -> dict[str, bytes]:
    """Returns the content of each document by its name."""
    rows = _rows(entries, places)
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    texts = {TABLE: f"\N{BYTE ORDER MARK}{as_csv(rows)}"}
    if features := [_feature(row) for row in rows if row.get("latitude") is not None]:
        texts[GEOJSON] = as_json({"type": "FeatureCollection", "features": features}) + "\n"
    queries = list(dict.fromkeys(query for entry in entries for query in entry.queries))
    texts[PAGE] = render(
        __package__,
        "export.html",
        entries=entries,
        queries=queries,
        table=TABLE,
        geojson=GEOJSON if features else "",
    )
    return {name: text.encode() for name, text in texts.items()}


def _rows(entries: Sequence[Entry], places: bool) -> list[Row]:
    rows = []
    for entry in entries:
        score, time, confident, footage, moment = entry.match
        row: Row = {"number": entry.number, "clip": entry.clip, "still": entry.still}
        row |= {"file": entry.source, "filmed": footage.filmed}
        row |= {"start": moment.start, "end": moment.end, "time": round(time, 3)}
        author = "person" if moment.corrected else "model" if moment.caption else ""
        row |= {"caption": moment.caption, "caption_by": author}
        row |= {"note": " ".join(moment.note.split()), "mark": moment.mark}
        row |= {"query": "; ".join(entry.queries), "score": score and round(score, 5)}
        row |= {"confident": confident, "problem": entry.problem}
        if places:
            row |= moment.fix.fields() if moment.fix else dict.fromkeys(PLACE + FLIGHT)
            row |= {"town": entry.town}
        for question, answer in moment.answers.items():
            row |= dict(zip(answer_fields(question), answer, strict=True))
        rows.append(row)
    return rows


def _feature(row: Row) -> Row:
    geometry = {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]}
    return {"type": "Feature", "geometry": geometry, "properties": row}
