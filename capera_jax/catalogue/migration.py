"""Brings a catalogue of an earlier format to today's, in one transaction.

Format 1 had a row of `files` for each path, and its `moments` held the captions and the places.
Format 2 had no marks, and a smaller search index.
"""

import contextlib
import itertools
import json
import logging
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from capera_jax.catalogue import database, outputs
from capera_jax.catalogue.captioner_choice import PROMPT, CaptionerChoice
from capera_jax.catalogue.records import (
    Copy,
    EventResult,
    Geotags,
    Method,
    Pictures,
    UnreadableFile,
)
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.vectors import VECTOR
from capera_jax.errors import CaperaError, printable
from capera_jax.inference.transcripts import COLUMNS, PLACE
from capera_jax.media.telemetry.log_alignment import MAX_SURPLUS_SECONDS
from capera_jax.media.tracks import AGREEMENT_METRES, Fix, Place
from capera_jax.media.video import clip_times
from capera_jax.storage import files

OLD_OUTPUTS = "before_format_2"  # The page and the maps of format 1 are moved to this folder.
RENAME_OLD_TABLES = """
    DROP TRIGGER add_words; DROP TRIGGER drop_words; DROP TABLE words;
    ALTER TABLE settings RENAME TO old_settings; ALTER TABLE files RENAME TO old_files;
    ALTER TABLE moments RENAME TO old_moments; ALTER TABLE gists RENAME TO old_gists;"""
FROM_FORMAT_2 = """
    ALTER TABLE corrections ADD COLUMN mark TEXT;
    DROP TABLE gists; DROP TABLE measurements; DROP TABLE words;"""
log = logging.getLogger(__name__)


class OldFile(NamedTuple):
    """A row of format 1's table of files."""

    path: bytes
    stamp: str
    log_stamp: str
    digest: str
    captioner: str
    problem: str
    duration: float
    filmed: str
    track: str


class OldMoment(NamedTuple):
    """A row of format 1's table of moments, in today's types."""

    event: EventResult
    place: Place | None
    pictures: Pictures


class OldCatalogue:
    """The tables of format 1, whose names begin with `prefix`."""

    def __init__(self, connection: sqlite3.Connection, prefix: str = "") -> None:
        self._connection, self._prefix = connection, prefix
        rows = connection.execute(f"SELECT * FROM {prefix}settings")
        self.settings: dict[str, Any] = {name: json.loads(value) for name, value in rows}
        rows = connection.execute(f"SELECT * FROM {prefix}files ORDER BY path")
        self.files = [OldFile(*row) for row in rows]
        paths = [Path(os.fsdecode(file.path)) for file in self.files]
        folders = [path.parent for path in paths if not _card_of(path)]
        self._shared_folders = {  # On Windows, folders on different drives have nothing in common.
            drive: Path(os.path.commonpath([one for one in folders if one.anchor == drive]))
            for drive in {folder.anchor for folder in folders}
        }
        # Format 1 remembered a prompt with the captioner, and took its answers for captions.
        self._with_prompt = CaptionerChoice(**self.settings.get("recipe", {}))
        self.captioner = self._with_prompt.without(PROMPT)

    def name(self, path: Path) -> Path:
        """Returns a path from its card's folder on, or else from the one that all files shared."""
        return path.relative_to((_card_of(path) or self._shared_folders[path.anchor]).parent)

    def method(self, file: OldFile) -> Method:
        """Returns what made a file's moments, as far as format 1 recorded it."""
        if file.captioner != self._with_prompt.digest:
            return Method("captions" if file.captioner else "events", file.captioner, version=1)
        question = self._with_prompt.overrides.get(PROMPT, "")
        kind: Literal["answers", "captions"] = "answers" if question else "captions"
        return Method(kind, self.captioner.digest, question, version=1)

    def moments(self, file: OldFile) -> Iterator[OldMoment]:
        """Yields a file's moments in the order in which they were stored."""
        rows = self._connection.execute(
            'SELECT start, "end", caption, logprob, latitude, longitude, thumbnail, frames, '
            f"length(gist) FROM {self._prefix}moments JOIN {self._prefix}gists USING (id) "
            "WHERE path = ? ORDER BY id",
            [file.path],
        )
        for *result, latitude, longitude, thumbnail, content, vector_bytes in rows.fetchall():
            event, count = EventResult(*result), len(content) // vector_bytes
            times = np.array(clip_times(event.start, event.end, count))
            frames = np.frombuffer(content, VECTOR).reshape(count, -1)
            place = None if latitude is None else Place(latitude, longitude)
            yield OldMoment(event, place, Pictures(times, frames, thumbnail, version=1))


def _card_of(path: Path) -> Path | None:
    return next((folder.parent for folder in path.parents if folder.name == "DCIM"), None)


def migrate(connection: sqlite3.Connection, folder: Path, is_copy: bool = False) -> None:
    """Migrates the catalogue of a folder. After a kill it is as it was, and can be tried again.

    If the connection is to a temporary copy, the files in the folder are left alone.
    """
    if not is_copy:
        log.info("Updating the catalogue to format %d.", database.FORMAT)
    if database.format_of(connection) == 1:
        _from_format_1(connection, folder, is_copy)
    else:
        _from_format_2(connection)


def _from_format_2(connection: sqlite3.Connection) -> None:
    with connection:
        connection.executescript(f"BEGIN IMMEDIATE; {FROM_FORMAT_2} {database.derived_schema()}")
        catalogue = Store(connection)
        for footage in catalogue.footage():
            catalogue.derive(footage.digest)


def _from_format_1(connection: sqlite3.Connection, folder: Path, is_copy: bool) -> None:
    with connection:
        connection.executescript(f"BEGIN IMMEDIATE; {RENAME_OLD_TABLES} {database.schema()}")
        old, catalogue = OldCatalogue(connection, "old_"), Store(connection)
        for name in old.settings.keys() & {"embedder", "places"}:
            catalogue.remember(name, old.settings[name])
        if "recipe" in old.settings:
            catalogue.remember("recipe", asdict(old.captioner))
            catalogue.remember("models", {old.captioner.digest: asdict(old.captioner)})
        _copy_files(old, old.files, catalogue)
        for backup in sorted(folder.glob(f"{database.NAME}.*.bak"), key=os.path.getmtime)[::-1]:
            _recover(backup, catalogue)
        if not is_copy:
            catalogue.set_outputs(set(_unedited_outputs(old)))
            _move_aside(folder)
        for table in ("gists", "moments", "files", "settings"):
            connection.execute(f"DROP TABLE old_{table}")
    if not is_copy:
        with contextlib.suppress(sqlite3.OperationalError):  # It only frees space, but needs some.
            connection.execute("VACUUM")


def _copy_files(old: OldCatalogue, listed: list[OldFile], catalogue: Store) -> None:
    def preference(file: OldFile) -> tuple[bool, bool]:
        method = old.method(file)
        return method.kind == "captions", method.model == old.captioner.digest

    for file in sorted(listed, key=preference):  # Of a video's copies, the last is shown.
        path = Path(os.fsdecode(file.path))
        if file.problem:
            catalogue.add_unreadable(UnreadableFile(path, old.name(path), file.stamp, file.problem))
            continue
        moments = list(old.moments(file))
        events = [moment.event for moment in moments]
        pictures = {moment.event.span: moment.pictures for moment in moments}
        catalogue.add_analysis(file.digest, file.duration, old.method(file), events, pictures)
        catalogue.add_copy(Copy(file.digest, path, old.name(path), file.stamp, file.log_stamp))
        _copy_geotags(file, moments, catalogue)


def _copy_geotags(file: OldFile, moments: list[OldMoment], catalogue: Store) -> None:
    fixes = sorted(Fix(sum(event.span) / 2, place) for event, place, _ in moments if place)
    track = [Place(*place) for place in json.loads(file.track)]
    if not track and catalogue.geotags(file.digest):  # Another copy may have had a log.
        return
    if 1 < file.duration <= len(track) <= file.duration + 2:  # It has a point for every second.
        places = dict[float, Place](enumerate(track)) | dict(fix[:2] for fix in fixes)
        fixes = [Fix(*pair) for pair in sorted(places.items())]
    filmed = file.filmed.removesuffix("+00:00")  # It took any container's time for UTC.
    geotags = Geotags(filmed, fixes, track, version=1)
    catalogue.add_geotags(file.digest, geotags)
    # A track has at most a point for each second, one for its start and one for its end.
    if len(track) > file.duration + MAX_SURPLUS_SECONDS + 2:
        extent = np.ptp([place.offset(track[0]) for place in track], axis=0)
        agreed = fixes if math.hypot(*extent) <= AGREEMENT_METRES else []
        catalogue.add_geotags(file.digest, geotags._replace(fixes=agreed, track=[]))
        log.warning(
            "The log of %s outlasts the video, so its track and its doubtful places are hidden.",
            printable(os.fsdecode(file.path)),
        )


def _recover(backup: Path, catalogue: Store) -> None:
    """Copies from a backup the footage that format 1 dropped when a card took another's path."""
    try:
        with database.opened(backup) as connection:
            is_sound = connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]
    except CaperaError:
        is_sound = False
    if not is_sound:
        log.warning("%s is damaged, so its flights are not recovered.", printable(backup))
        return
    with contextlib.closing(database.connect(backup)) as connection:
        old = OldCatalogue(connection)
        lost = [f for f in old.files if not f.problem and not catalogue.shown_method(f.digest)]
        if not lost:
            return
        if old.settings["embedder"]["digest"] != catalogue.setting("embedder", {}).get("digest"):
            log.warning("%s is of another SigLIP, so it is not merged.", printable(backup))
            return
        _copy_files(old, lost, catalogue)
        log.info("Recovered %d file(s) from %s.", len(lost), printable(backup))


def _unedited_outputs(old: OldCatalogue) -> Iterator[tuple[str, str]]:
    """Yields the names of the table and the subtitles, with the digests that format 1 gave them."""
    has_places = old.settings.get("places", True)
    blank = dict.fromkeys(COLUMNS + (PLACE if has_places else ()))
    lines, subtitles = [",".join(blank) + "\r\n"], defaultdict[str, set[str]](set)
    for file in old.files:
        moments, path = list(old.moments(file)), Path(os.fsdecode(file.path))
        for event, place, _ in moments:
            values = (
                str(path),
                *event.span,
                event.text,
                event.logprob,
                *(place if place and has_places else ()),
            )
            lines.append(outputs.csv_line(blank | dict(zip(blank, values, strict=False))))
        text = outputs.subtitles((*event.span, event.text) for event, _, _ in moments)
        subtitles[path.stem[:32]].add(files.bytes_digest(text.encode()))
    yield outputs.TABLE, files.bytes_digest("".join(lines).encode())
    for name in old.settings.get("subtitles", []):
        stem = Path(name).name.removesuffix(".captions.srt")
        for start in {stem[:32], stem.rpartition(".")[0]}:  # A name that clashed got a tag.
            yield from ((f"{outputs.SUBTITLES}/{name}", digest) for digest in subtitles[start])


def _move_aside(folder: Path) -> None:
    """Moves the old page and maps to a folder, since nothing tells whether they were edited."""
    for name in files.names(folder) & {outputs.PAGE, outputs.GEOJSON, outputs.KML}:
        names = itertools.chain([name], (f"{number}.{name}" for number in itertools.count(2)))
        free = files.first_unused(folder / OLD_OUTPUTS / new for new in names)
        (folder / OLD_OUTPUTS).mkdir(exist_ok=True)
        (folder / name).rename(free)
    if (folder / OLD_OUTPUTS).is_dir():
        log.info("The earlier page and maps are in %s.", printable(folder / OLD_OUTPUTS))
