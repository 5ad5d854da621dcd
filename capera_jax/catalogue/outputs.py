"""Writes a catalogue's page, table, maps and subtitles. It needs no model and no footage."""

import csv
import io
import logging
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capera_jax.catalogue import database
from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.drafts import Drafts
from capera_jax.catalogue.map_files import GeoJson, Kml
from capera_jax.catalogue.output_files import OutputFiles
from capera_jax.catalogue.output_key import output_key
from capera_jax.catalogue.page import PAGE, SIDE_FOLDER, page_files
from capera_jax.catalogue.records import WRITTEN, Moment, answer_fields
from capera_jax.catalogue.store import RENDERED, Store, StoredCopy
from capera_jax.errors import first_few, refuse_if
from capera_jax.inference.captions import Caption
from capera_jax.inference.transcripts import COLUMNS, FLIGHT, MOTION, PLACE, transcript
from capera_jax.storage import files
from capera_jax.text.formats import csv_cell, on_one_line

TABLE, SUBTITLES = "captions.csv", "subtitles"
GEOJSON, KML = "captions.geojson", "captions.kml"
SUBFOLDERS = (SUBTITLES, SIDE_FOLDER)
MAX_STEM_BYTES = 230  # A name has at most 255, and ours may end in .captions.new2.srt.
log = logging.getLogger(__name__)


def check_free(folder: Path) -> None:
    """Refuses a folder that has outputs but no catalogue, since they may be someone else's."""
    refuse_if(folder.exists() and not folder.is_dir(), f"{folder} is a file. --output is a folder.")
    present = files.names(folder)
    taken = sorted(present & {PAGE, TABLE, SUBTITLES, GEOJSON, KML})
    refuse_if(
        taken and database.NAME not in present,
        f"{folder} holds no catalogue, and its {first_few(taken)} would be replaced. "
        "Choose another --output.",
    )


def write(catalogue: Store, folder: Path, just_seen: Container[StoredCopy] = ()) -> Contents:
    """Brings all the outputs in a folder up to date, and returns what they show.

    They are made again only if something that they show has changed, or one of them is missing.
    The copies in `just_seen` are taken to be online.
    """
    below = (path for name in SUBFOLDERS for path in files.partials(folder / name, deep=True))
    for partial in [*files.partials(folder), *below]:
        partial.unlink()  # A killed run left it.
    contents, present = Contents(catalogue, just_seen), OutputFiles(catalogue, folder)
    key, rendered = output_key(contents, folder), catalogue.setting(RENDERED, {})
    if rendered.get("key") == key and present.are_written(rendered["digests"]):
        names = present.publish(rendered["digests"])
    else:
        names = _render(catalogue, contents, folder, present, key)
    if not contents.has_places:
        log.info(
            "Places are left out of %s, %s and the subtitles. Send only those: %s still has them.",
            *(names[PAGE], names[TABLE], database.NAME),
        )
    return contents


def _render(
    catalogue: Store, contents: Contents, folder: Path, present: OutputFiles, key: str
) -> dict[str, str]:
    """Makes and publishes all the outputs, and returns the name that each got."""
    # Another process may make a correction meanwhile. That deletes the setting, which then stays
    # absent, so that the next run makes the outputs again.
    catalogue.remember(RENDERED, {})
    with tempfile.TemporaryFile(dir=folder) as spool:
        drafts = Drafts(spool)
        for name, piece in _pieces(contents):
            drafts.append(name, piece)
        for name, text in page_files(contents, folder):
            for piece in text:
                drafts.append(name, piece)
            if present.is_written(name, drafts.digest(name)):  # Most of a large page stays.
                drafts.drop_last(name)
        digests = drafts.digests()
        names = present.publish(digests, drafts)
    # A card may have been unplugged after the key was made.
    shown = {one.digest: str(one.path) if one.online else None for one in contents.footage}
    with catalogue.transaction():
        if catalogue.setting(RENDERED) == {} and shown == contents.online_paths:
            catalogue.remember(RENDERED, {"key": key, "digests": digests})
    return names


def _pieces(contents: Contents) -> Iterator[tuple[str, str]]:
    """Yields the table, the maps and the subtitles in pieces, each after its file's name.

    They are made side by side, from one reading of the moments.
    """
    maps: dict[str, GeoJson | Kml] = {GEOJSON: GeoJson(), KML: Kml()} if contents.has_places else {}
    blank, subtitle_names = _blank_row(contents), _subtitle_names(contents)
    yield from ((name, writer.start) for name, writer in maps.items())
    yield TABLE, csv_line({name: name for name in blank})
    for footage in contents.footage:
        moments = contents.moments(footage)
        file = footage.path if contents.has_places else contents.name(footage)
        common = blank | {"online": footage.online}
        yield TABLE, "".join(csv_line(common | moment.row(file)) for moment in moments)
        points = [(m.place, contents.point_fields(footage, m)) for m in moments if m.place]
        for name, writer in maps.items():
            yield name, "".join(writer.point(*point) for point in points)
        if footage.digest in subtitle_names:
            yield f"{SUBTITLES}/{subtitle_names[footage.digest]}", subtitles(_cues(moments))
    for footage, parts in contents.tracks():
        fields = {"file": contents.name(footage), "start": 0.0, "end": footage.duration}
        dated = fields | {"filmed": footage.filmed or None}
        yield from ((name, writer.track(parts, dated)) for name, writer in maps.items())
    yield from ((name, writer.end) for name, writer in maps.items())


def _blank_row(contents: Contents) -> dict[str, Any]:
    logged = PLACE + FLIGHT if contents.has_places else ()
    answers = (name for question in contents.questions for name in answer_fields(question))
    columns = [*COLUMNS, *logged, *MOTION, "online", *answers, *WRITTEN]
    return dict.fromkeys(columns) | {"corrected": False}


def csv_line(row: Mapping[str, Any]) -> str:
    """Returns one row of CSV, without a header. What a person wrote keeps its line breaks."""
    written, line = ("caption", "note") if row.get("corrected") else ("note",), io.StringIO()
    csv.writer(line).writerow([csv_cell(value, name in written) for name, value in row.items()])
    return line.getvalue()


def _cues(moments: Sequence[Moment]) -> list[tuple[float, float, str]]:
    return [(one.start, one.end, on_one_line(one.caption)) for one in moments if one.caption]


def subtitles(cues: Iterable[tuple[float, float, str]]) -> str:
    """Returns an SRT file, given the start, the end and the text of each cue."""
    return "".join(transcript([Caption("", *cue, 0.0) for cue in cues], "srt"))


def _subtitle_names(contents: Contents) -> dict[str, str]:
    """Returns the name of each captioned video's subtitle file, by the video's digest.

    Players find `a.captions.srt` beside `a.mp4`, whereas `a.srt` would replace the flight log. If
    videos share a name, one that is online keeps it, and the others get folders named by digest.
    """
    videos = sorted(contents.captioned_videos(), key=lambda video: video.online)
    names, taken = {}, set()
    for video in reversed(videos):
        name = Path(contents.name(video))
        is_long = len(bytes(Path(name.stem))) > MAX_STEM_BYTES
        name = name.with_name(f"{name.stem[:32] if is_long else name.stem}.captions.srt")
        if str(name).casefold() in taken:
            name = name.parent / video.digest / name.name
        taken.add(str(name).casefold())
        names[video.digest] = name.as_posix()
    return names
