"""Divides a catalogue into the sections of its page, and gathers what each of them shows."""

import itertools
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.records import FootageRecord, Moment
from capera_jax.inference.transcripts import measurements
from capera_jax.media.towns import place_name
from capera_jax.media.tracks import Place
from capera_jax.pages.rendering import clock, counted, date_and_time

FIELD_BREAK = "\n"  # The filter matches no phrase across it.


class Tile(NamedTuple):
    """A moment as the page shows it."""

    footage: FootageRecord
    link: str | None
    moment: Moment
    measured: list[str]

    @property
    def words(self) -> str:
        """The text in which the filter looks."""
        moment, footage = self.moment, self.footage
        fields = [
            moment.caption,
            *(answer.text for answer in moment.answers.values()),
            *self.measured,
            "corrected" if moment.corrected else "",
            moment.mark,
            moment.note,
            "" if footage.duration else _name_words(footage.path.name),
            "" if footage.online else "offline",
        ]
        return FIELD_BREAK.join(filter(None, fields))


class Heading(NamedTuple):
    """What the page says of a whole section."""

    anchor: str  # It comes from the content, so that other footage does not change it.
    name: str
    filmed: datetime | None
    length: str
    place: str

    @property
    def date(self) -> str:
        """The date as the camera gave it, with the zone only where that is known."""
        return date_and_time(self.filmed) if self.filmed else "date unknown"

    @property
    def words(self) -> str:
        """The text in which the filter looks. It has the date in the other usual forms too."""
        dates = [f"{date.day} {date:%B}", f"{date:%Y-%m-%d}"] if (date := self.filmed) else []
        return FIELD_BREAK.join([_name_words(self.name), self.place, self.date, *dates])


class Section(NamedTuple):
    """A video, or photos of one folder and day."""

    heading: Heading
    tiles: list[Tile]
    track: list[Place]


def sections(contents: Contents, folder: Path, most_photos: int) -> Iterator[Section]:
    """Yields the videos and then the photos, with links that are relative to `folder`."""
    for name, members in _groups(contents, most_photos):
        first, tiles = members[0], []
        for footage in members:
            link = contents.link(footage, folder)
            for moment in contents.moments(footage):
                tiles.append(Tile(footage, link, moment, measurements(moment.row(""))))
        track = contents.track(first) if first.duration else []
        place = next(filter(None, [*track[:1], *(tile.moment.place for tile in tiles)]), None)
        length = clock(first.duration) if first.duration else counted(len(members), "photo")
        town = place_name(place) if place else ""
        heading = Heading(f"f{first.digest[:12]}", name, _earliest(members), length, town)
        yield Section(heading, tiles, track)


def _groups(contents: Contents, most_photos: int) -> Iterator[tuple[str, list[FootageRecord]]]:
    """Yields the name and the files of each section."""

    def folder_and_day(photo: FootageRecord) -> tuple[Path, str]:
        return Path(contents.name(photo)).parent, photo.filmed.partition("T")[0]

    yield from ((contents.name(video), [video]) for video in contents.footage if video.duration)
    photos = [footage for footage in contents.footage if not footage.duration]
    for (folder, _), group in itertools.groupby(sorted(photos, key=folder_and_day), folder_and_day):
        name = f"Photos in {folder.as_posix()}" if folder.parts else "Photos"
        members = list(group)
        for start in range(0, len(members), most_photos):
            yield f"{name}, continued" if start else name, members[start : start + most_photos]


def _earliest(members: Sequence[FootageRecord]) -> datetime | None:
    dates = [datetime.fromisoformat(footage.filmed) for footage in members if footage.filmed]
    # Dates with zones are compared as instants. One without can be compared only by the clock.
    zoned = sorted(date for date in dates if date.tzinfo)
    unzoned = [date for date in dates if not date.tzinfo]
    return min(zoned[:1] + unzoned, key=lambda date: date.replace(tzinfo=None), default=None)


def _name_words(name: str) -> str:
    """Returns a file's name, and then its words apart if it joins them as in NorthField.mp4."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return name if apart == name else name + FIELD_BREAK + apart
