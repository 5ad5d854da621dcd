"""Brings a catalogue of format 1 to today's format, in one transaction.

Format 1 had a row of `files` for each path, and its `moments` held the captions and the places.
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
from typing import Any, NamedTuple

import numpy as np

from capera_jax.catalogue import database, outputs
from capera_jax.catalogue.captioner_choice import PROMPT, CaptionerChoice
from capera_jax.catalogue.records import (
    EVENTS_VERSION,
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
from capera_jax.inference.transcripts import PLACE
from capera_jax.media.log_alignment import AGREEMENT_METRES, MAX_SURPLUS_SECONDS
from capera_jax.media.tracks import Fix, Place
from capera_jax.media.video import clip_times
from capera_jax.storage import files
from capera_jax.text.formats import as_csv

EARLIER = "before_format_2"  # The folder for the page and the maps of format 1.
SET_ASIDE = """
    DROP TRIGGER add_words; DROP TRIGGER drop_words; DROP TABLE words;
    ALTER TABLE settings RENAME TO old_settings; ALTER TABLE files RENAME TO old_files;
    ALTER TABLE moments RENAME TO old_moments; ALTER TABLE gists RENAME TO old_gists;"""
log = logging.getLogger(__name__)


class OldFile(NamedTuple):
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
        self._shared_folder = Path(os.path.commonpath(folders or [Path("/")]))
        # Format 1 remembered a prompt as part of the recipe, and took its answers for captions.
        self._stored_recipe = CaptionerChoice(**self.settings.get("recipe", {}))
        self.recipe = self._stored_recipe.without(PROMPT)

    def name(self, path: Path) -> Path:
        """Returns a path from its card's folder on, or else from the one that all files shared."""
        return path.relative_to((_card_of(path) or self._shared_folder).parent)

    def method(self, file: OldFile) -> Method:
        if file.captioner != self._stored_recipe.digest:
            return Method("captions" if file.captioner else "events", file.captioner, version=1)
        # Equal windows are as they were, but cuts are now found better.
        version = EVENTS_VERSION if "decode.window" in self.recipe.overrides else 1
        question = self._stored_recipe.overrides.get(PROMPT, "")
        return Method("answers" if question else "captions", self.recipe.digest, question, version)

    def moments(self, file: OldFile) -> Iterator[OldMoment]:
        rows = self._connection.execute(
            'SELECT start, "end", caption, logprob, latitude, longitude, thumbnail, frames, '
            f"length(gist) FROM {self._prefix}moments JOIN {self._prefix}gists USING (id) "
            "WHERE path = ? ORDER BY id",
            [file.path],
        )
        for *said, latitude, longitude, thumbnail, content, vector_bytes in rows.fetchall():
            event, count = EventResult(*said), len(content) // vector_bytes
            times = np.array(clip_times(event.start, event.end, count))
            frames = np.frombuffer(content, VECTOR).reshape(count, -1)
            place = None if latitude is None else Place(latitude, longitude)
            yield OldMoment(event, place, Pictures(times, frames, thumbnail))


def _card_of(path: Path) -> Path | None:
    return next((folder.parent for folder in path.parents if folder.name == "DCIM"), None)


def migrate(connection: sqlite3.Connection, folder: Path) -> None:
    """Migrates the catalogue in a folder. After a kill it is as it was, and can be tried again."""
    log.info("Updating the catalogue to format %d.", database.FORMAT)
    with _migrating(connection, folder) as (old, catalogue):
        catalogue.set_outputs(set(_unedited_outputs(old)))
        _move_aside(folder)
    with contextlib.suppress(sqlite3.OperationalError):  # It only frees room, and may lack it.
        connection.execute("VACUUM")


def migrate_copy(connection: sqlite3.Connection, folder: Path) -> None:
    """Migrates a copy of the catalogue in a folder, and leaves the folder alone."""
    with _migrating(connection, folder):
        pass


@contextlib.contextmanager
def _migrating(
    connection: sqlite3.Connection, folder: Path
) -> Iterator[tuple[OldCatalogue, Store]]:
    """The block runs just before the commit, while both sets of tables are there."""
    with connection:
        connection.executescript(f"BEGIN IMMEDIATE; {SET_ASIDE} {database.schema()}")
        old, catalogue = OldCatalogue(connection, "old_"), Store(connection)
        for name in old.settings.keys() & {"embedder", "places"}:
            catalogue.remember(name, old.settings[name])
        if "recipe" in old.settings:
            catalogue.remember("recipe", asdict(old.recipe))
            catalogue.remember("models", {old.recipe.digest: asdict(old.recipe)})
        _enter(old, old.files, catalogue)
        for backup in sorted(folder.glob(f"{database.NAME}.*.bak"), key=os.path.getmtime)[::-1]:
            _recover(backup, catalogue)
        yield old, catalogue
        for table in ("gists", "moments", "files", "settings"):
            connection.execute(f"DROP TABLE old_{table}")


def _enter(old: OldCatalogue, listed: list[OldFile], catalogue: Store) -> None:
    def preference(file: OldFile) -> tuple[bool, bool]:
        method = old.method(file)
        return method.kind == "captions", method.model == old.recipe.digest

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
        _enter_geotags(file, moments, catalogue)


def _enter_geotags(file: OldFile, moments: list[OldMoment], catalogue: Store) -> None:
    fixes = sorted(Fix(sum(event.span) / 2, place) for event, place, _ in moments if place)
    track = [Place(*place) for place in json.loads(file.track)]
    if not track and catalogue.geotags(file.digest):  # Another copy may have had a log.
        return
    if 1 < file.duration <= len(track) <= file.duration + 2:  # It has a point for every second.
        places = dict[float, Place](enumerate(track)) | dict(fixes)
        fixes = [Fix(*pair) for pair in sorted(places.items())]
    geotags = Geotags(file.filmed, fixes, track, version=1)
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
    """Enters the footage that format 1 removed when another card took its mount point."""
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
        _enter(old, lost, catalogue)
        log.info("Recovered %d file(s) from %s.", len(lost), printable(backup))


def _unedited_outputs(old: OldCatalogue) -> Iterator[tuple[str, str]]:
    """Yields the names of the table and the subtitles, with the digests that format 1 gave them."""
    has_places = old.settings.get("places", True)
    blank = dict.fromkeys(outputs.COLUMNS + (PLACE if has_places else ()))
    lines, subtitles = [",".join(blank) + "\r\n"], defaultdict[str, set[str]](set)
    for file in old.files:
        moments, path = list(old.moments(file)), Path(os.fsdecode(file.path))
        for event, place, _ in moments:
            values = str(path), *event, *(place if place and has_places else ())
            lines.append(
                as_csv([blank | dict(zip(blank, values, strict=False))]).partition("\n")[2]
            )
        text = outputs.subtitles((*event.span, event.text) for event, _, _ in moments)
        subtitles[path.stem[:32]].add(files.bytes_digest(text.encode()))
    yield outputs.TABLE, files.bytes_digest("".join(lines).encode())
    for name in old.settings.get("subtitles", []):
        stem = Path(name).name.removesuffix(".captions.srt")
        for start in {stem[:32], stem.rpartition(".")[0]}:  # A name that clashed got a tag.
            yield from ((f"{outputs.SUBTITLES}/{name}", digest) for digest in subtitles[start])


def _move_aside(folder: Path) -> None:
    """Format 1 kept no record by which to tell whether the page and the maps were edited."""
    for name in files.names(folder) & {outputs.PAGE, outputs.GEOJSON, outputs.KML}:
        names = itertools.chain([name], (f"{number}.{name}" for number in itertools.count(2)))
        free = files.first_unused(folder / EARLIER / new for new in names)
        (folder / EARLIER).mkdir(exist_ok=True)
        (folder / name).rename(free)
    if (folder / EARLIER).is_dir():
        log.info("The earlier page and maps are in %s.", printable(folder / EARLIER))
