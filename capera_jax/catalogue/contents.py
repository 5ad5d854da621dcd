"""Presents a catalogue to its page and its other outputs, and hides what is private."""

import os
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote

from capera_jax.catalogue.antimeridian import cut_at_antimeridian
from capera_jax.catalogue.garbage import collector_paused
from capera_jax.catalogue.records import FootageRecord, Moment
from capera_jax.catalogue.stamps import has_stamp
from capera_jax.catalogue.store import Store, StoredCopy
from capera_jax.inference.transcripts import Row
from capera_jax.media.tracks import Place


class Contents:
    """The footage and moments of a catalogue, without places if the user has left those out."""

    def __init__(self, store: Store, just_seen: Container[StoredCopy] = ()) -> None:
        """The copies in `just_seen` are known to be online. The footage is read when it is used."""
        self._store, self._just_seen = store, just_seen
        self.has_places: bool = store.setting("places", True)
        self.unreadable = store.unreadable()
        self.count, self.questions = store.count_moments(), store.questions()
        self._way = cache(lambda path, start: Path(os.path.relpath(path, start)).parts)

    @cached_property
    @collector_paused()
    def footage(self) -> list[FootageRecord]:
        """All footage, in the order of the paths."""
        return sorted(self._store.footage(), key=lambda footage: os.fsencode(footage.path))

    @cached_property
    @collector_paused()
    def online_paths(self) -> dict[str, str | None]:
        """Each footage's path by its digest, or None if it is offline. It is quick to find."""
        paths: dict[str, str | None] = {}
        for copy in self._store.stored_copies():
            if not paths.get(copy.digest):
                is_online = copy in self._just_seen or has_stamp(copy.path, copy.stamp)
                paths[copy.digest] = copy.path if is_online else None
        return paths

    @property
    def offline(self) -> int:
        """The number of videos and photos of which no copy is online."""
        return list(self.online_paths.values()).count(None)

    @cached_property
    def shared_folder(self) -> Path:
        """The folders with which the names of all files begin."""
        names = [footage.name for footage in self.footage] or [bad.name for bad in self.unreadable]
        parents = [Path(*parts) for parts in {name.parts[:-1] for name in names}]
        return Path(os.path.commonpath(parents or [Path()]))

    def name(self, file: FootageRecord) -> str:
        """Returns a short name for a file, without the folders that all files share."""
        return "/".join(file.name.parts[len(self.shared_folder.parts) :])

    def link(self, footage: FootageRecord, folder: Path) -> str | None:
        """Returns the URL that leads from a folder to the footage, or None if it gets no link.

        Offline footage gets none, since its path may lead to another card's flight. A page without
        places is made to be sent, so it has no link that would name a private folder.
        """
        if not footage.online:
            return None
        try:
            way = self._way(footage.path.parent, folder)
        except ValueError:  # On Windows, no relative path leads to another drive.
            return footage.path.as_uri() if self.has_places else None
        parts = [*way, footage.path.name]
        named = [part for part in parts if part != os.pardir]
        is_public = len(named) <= len(footage.name.parts)
        return quote(os.fsencode("/".join(parts))) if self.has_places or is_public else None

    def track(self, footage: FootageRecord) -> list[Place]:
        """Returns the line that a map draws for some footage, which may be empty."""
        return self._store.track(footage.digest) if self.has_places else []

    def moments(self, footage: FootageRecord) -> list[Moment]:
        """Returns the moments of some footage in order of time."""
        moments = self._store.moments(footage.digest)
        return moments if self.has_places else [replace(m, fix=None) for m in moments]

    def captioned_videos(self) -> list[FootageRecord]:
        """Returns the videos that have captions, by a model or by a person."""
        written = self._store.with_written_captions()

        def is_corrected(video: FootageRecord) -> bool:
            return video.digest in written and any(m.corrected for m in self.moments(video))

        videos = (footage for footage in self.footage if footage.duration)
        return [video for video in videos if video.has_captions or is_corrected(video)]

    def point_fields(self, footage: FootageRecord, moment: Moment) -> Row:
        """Returns what a map says of a moment: its row, and when its file was filmed."""
        return moment.row(self.name(footage)) | {"filmed": footage.filmed or None}

    def tracks(self) -> Iterator[tuple[FootageRecord, list[list[Place]]]]:
        """Yields each flight's track, in parts that do not cross 180 degrees."""
        for footage in self.footage:
            if footage.duration and (track := self.track(footage)):
                # A line needs two points, even where the drone hovered.
                yield footage, cut_at_antimeridian(track if len(track) > 1 else track * 2)
