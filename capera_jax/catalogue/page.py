"""index.html: the flights, their tracks and their moments, in one file."""

import base64
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.records import File, Moment
from capera_jax.report.maps import Map, draw
from capera_jax.report.page import pieces, render


class Section(NamedTuple):
    """A video, or the photos of one folder."""

    name: str
    files: list[File]
    date: str
    duration: float


class Tile(NamedTuple):
    name: str
    link: str
    moment: Moment


def page(contents: Contents, folder: Path) -> Iterator[str]:
    here = folder.resolve()

    def tiles(section: Section) -> Iterator[Tile]:
        for file in section.files:
            # Relative, so that it still holds when the page and the footage move together.
            link = quote(os.fsencode(os.path.relpath(file.path, here)))
            yield from (Tile(file.path.name, link, moment) for moment in contents.moments(file))

    def chart(section: Section) -> Map | None:
        track = contents.track(section.files[0]) if section.duration else []
        return draw(track, [tile.moment.place for tile in tiles(section)])

    script = render("catalogue.js")
    return pieces(
        "catalogue.html",
        title=_title(contents.root),
        contents=contents,
        sections=_sections(contents),
        tiles=tiles,
        chart=chart,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _title(root: Path) -> str:
    """The card's name. Every camera calls the folder below it DCIM."""
    return Path(*itertools.takewhile(lambda part: part != "DCIM", root.parts)).name or "Footage"


def _sections(contents: Contents) -> list[Section]:
    videos = [file for file in contents.files if file.duration]
    photos = [file for file in contents.files if not file.duration]
    sections = [Section(contents.name(f.path), [f], _date([f]), f.duration) for f in videos]
    photos.sort(key=lambda file: file.path.parent)
    for folder, group in itertools.groupby(photos, lambda file: file.path.parent):
        name = "Photos" if folder == contents.root else f"Photos in {contents.name(folder)}"
        files = list(group)
        sections.append(Section(name, files, _date(files), 0))
    return sections


def _date(files: Sequence[File]) -> str:
    """The earliest, on the camera's clock."""
    if not (dates := [file.filmed for file in files if file.filmed]):
        return ""
    date = datetime.fromisoformat(min(dates))
    return f"{date.day} {date:%b %Y, %H:%M %Z}".strip()
