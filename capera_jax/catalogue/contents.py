"""A catalogue as its page and its other outputs show it: a file at a time, by a short name."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from capera_jax.catalogue.records import File, Moment
from capera_jax.catalogue.store import Store
from capera_jax.media.tracks import Place


class Contents:
    """Places are hidden here, so that no output can forget to."""

    def __init__(self, store: Store) -> None:
        self._store, everything = store, store.files()
        self.has_places: bool = store.setting("places", True)
        self.files = [file for file in everything if not file.problem]
        self.unreadable = [file for file in everything if file.problem]
        self.root = Path(
            os.path.commonpath([file.path.parent for file in everything] or [Path("/")])
        )
        self.count = store.count_moments()

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def track(self, file: File) -> list[Place]:
        return self._store.track(file.path) if self.has_places else []

    def moments(self, file: File) -> list[Moment]:
        moments = self._store.moments(file.path)
        return moments if self.has_places else [replace(m, place=None) for m in moments]

    def all_moments(self) -> Iterator[tuple[File, Moment]]:
        return ((file, moment) for file in self.files for moment in self.moments(file))

    def lines(self) -> Iterator[tuple[File, list[Place]]]:
        """Each flight's track. A line needs two points, even where the drone hovered."""
        for file in self.files:
            if file.duration and (track := self.track(file)):
                yield file, track if len(track) > 1 else track * 2
