"""Makes index.html, which holds the flights, their maps and their moments in one file."""

import base64
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.records import FootageRecord, Moment
from capera_jax.inference.transcripts import measurements
from capera_jax.media.tracks import Place
from capera_jax.pages.axes import round_step
from capera_jax.pages.rendering import render, render_stream

MAP_SIDE, MAP_MARGIN = 300, 28  # They are in the units of the SVG.
MIN_MAP_METRES = 50.0  # This keeps the jitter of a hovering drone from filling the map.


class Map(NamedTuple):
    """A track, numbered marks and a scale bar, in the coordinates of an SVG with north up."""

    line: list[tuple[float, float]]
    marks: dict[int, tuple[float, float]]  # The keys are the moments' numbers, counted from 1.
    ruler: float
    ruler_label: str


def draw_map(track: Sequence[Place], marks: Sequence[Place | None]) -> Map | None:
    """Draws a track and marks to scale. It returns None if no place is known."""
    placed = {number: place for number, place in enumerate(marks, 1) if place}
    if not (places := [*track, *placed.values()]):
        return None
    metres = np.array([place.offset(places[0]) for place in places]) * (1, -1)  # South is down.
    low, high = metres.min(axis=0), metres.max(axis=0)
    extent = max(*(high - low), MIN_MAP_METRES)
    scale = (MAP_SIDE - 2 * MAP_MARGIN) / extent
    drawn = ((metres - (low + high) / 2) * scale + MAP_SIDE / 2).round(1)
    points = [(x, y) for x, y in drawn.tolist()]
    ruler = round_step(extent / 6)
    label = f"{ruler / 1000:,g} km" if ruler >= 1000 else f"{ruler:g} m"
    numbered = dict(zip(placed, points[len(track) :], strict=True))
    return Map(points[: len(track)], numbered, round(ruler * scale, 1), label)


class Section(NamedTuple):
    """A video, or the photos of one folder and day."""

    name: str
    footage: list[FootageRecord]
    date: str
    duration: float


def page_files(contents: Contents, folder: Path) -> Iterator[tuple[str, Iterable[str]]]:
    """Yields the name and the text of index.html, and of any files that it needs under page/."""
    yield "index.html", page(contents, folder)


def page(contents: Contents, folder: Path) -> Iterator[str]:
    """Yields the page's HTML in pieces. Its links are relative to `folder`."""
    here, script = folder.resolve(), render(__package__, "catalogue.js")

    def tiles(section: Section) -> list[tuple[FootageRecord, str | None, Moment]]:
        links = ((footage, contents.link(footage, here)) for footage in section.footage)
        return [(footage, link, m) for footage, link in links for m in contents.moments(footage)]

    return render_stream(
        __package__,
        "catalogue.html",
        title=_title(contents.shared_folder),
        contents=contents,
        sections=_sections(contents),
        tiles_of=tiles,
        draw_map=draw_map,
        measured=lambda moment: measurements(moment.row("")),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _title(folder: Path) -> str:
    """Returns the card's name. Every camera calls the folder below it DCIM."""
    return Path(*itertools.takewhile(lambda part: part != "DCIM", folder.parts)).name or "Footage"


def _sections(contents: Contents) -> list[Section]:
    def folder_and_day(photo: FootageRecord) -> tuple[Path, str]:
        return Path(contents.name(photo)).parent, photo.filmed.partition("T")[0]

    videos = [footage for footage in contents.footage if footage.duration]
    photos = [footage for footage in contents.footage if not footage.duration]
    sections = [Section(contents.name(v), [v], _date([v]), v.duration) for v in videos]
    for (folder, _), group in itertools.groupby(sorted(photos, key=folder_and_day), folder_and_day):
        name = f"Photos in {folder.as_posix()}" if folder.parts else "Photos"
        members = list(group)
        sections.append(Section(name, members, _date(members), 0))
    return sections


def _date(members: Sequence[FootageRecord]) -> str:
    """Returns the earliest date as its camera gave it, with the zone only where that is known."""
    dates = [datetime.fromisoformat(footage.filmed) for footage in members if footage.filmed]
    if not dates:
        return "date unknown"
    # Dates with zones are compared as instants. One without can be compared only by the clock.
    zoned = sorted(date for date in dates if date.tzinfo)
    unzoned = [date for date in dates if not date.tzinfo]
    date = min(zoned[:1] + unzoned, key=lambda date: date.replace(tzinfo=None))
    zone = f"({date:%Z})" if date.utcoffset() else f"{date:%Z}"
    return f"{date.day} {date:%b %Y, %H:%M} {zone}".rstrip()
