"""Brings a catalogue up to date with the disk, a file at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from capera_jax import files
from capera_jax.catalogue import card
from capera_jax.catalogue.card import Card
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.recipe import Recipe
from capera_jax.catalogue.records import Entry, File
from capera_jax.catalogue.store import Store
from capera_jax.errors import MediaError, printable
from capera_jax.media.tracks import outline
from capera_jax.media.whereabouts import whereabouts

if TYPE_CHECKING:
    from capera_jax.catalogue.watching import Watcher

# A file is recognised if its content is known: it is a copy, was touched, or has a new log.
SOUND = ("indexed", "unchanged", "moved", "recognised")
OUTCOMES = (*SOUND, "removed", "unreadable")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """None stands for what the catalogue last had."""

    model: str | None
    overrides: Mapping[str, str]
    captions: bool
    places: bool | None
    embedder: str | None


class Update:
    def __init__(
        self, catalogue: Store, options: Options, before_loading: Callable[[], None]
    ) -> None:
        self._catalogue, self._options, self._before_loading = catalogue, options, before_loading
        self._earlier = Recipe(**catalogue.setting("recipe", {}))
        self._recipe = self._earlier.updated(options.model, options.overrides)
        self._captioner = self._recipe.digest if options.captions else ""
        self._watcher: Watcher | None = None

    def run(self, footage: Card) -> Counter[str]:
        known = {file.path: file for file in self._catalogue.files()}
        if footage.seems_another(known.values()):
            self._keep_a_copy()
        outcomes, stale = Counter[str](), []
        for path in footage.files:
            if path in known and self._is_settled(known[path]):
                outcomes[_reported(known[path], "unchanged")] += 1
            else:
                stale.append(path)
        with Progress(stale) as progress:
            for path in stale:
                outcome = self._enter(path, known.get(path), progress)
                progress.finished(path, watched=outcome == "indexed")
                outcomes[outcome] += 1
        # Last, since a file that seems deleted may turn up under another name.
        paths = (file.path for file in self._catalogue.files())
        deleted = [path for path in paths if footage.covers(path) and card.is_gone(path)]
        self._catalogue.remove(deleted)
        if self._recipe.digest == self._earlier.digest:  # The model may have moved.
            self._catalogue.remember("recipe", asdict(self._recipe))
        return outcomes + Counter(removed=len(deleted))

    def _keep_a_copy(self) -> None:
        path = self._catalogue.path
        copy = path.with_name(f"{path.name}.{files.file_digest(path)[:8]}.bak")
        files.copy(path, copy)
        log.warning(
            "Most files in the catalogue are gone or changed. In case this is another card, the "
            "catalogue as it was is kept as %s.",
            printable(copy),
        )

    def _is_settled(self, file: File) -> bool:
        if not card.still_has(file):
            return False
        return not card.decodes(file.path) if file.problem else self._will_do(file)

    def _will_do(self, file: File) -> bool:
        """A run without captions keeps those that there are."""
        return not file.problem and self._captioner in ("", file.captioner)

    def _enter(self, path: Path, before: File | None, progress: Progress) -> str:
        try:
            file = card.identify(path, before)
        except OSError as error:  # It may pass, so what the catalogue has of the file stays.
            return _reported(File(path, "", "", "", problem=f"{error.strerror or error}."))
        twins = self._catalogue.with_content(file.digest)
        vanished = [twin.path for twin in twins if card.is_gone(twin.path)]
        if twin := next(filter(self._will_do, twins), None):
            entry, outcome = self._reused(twin, file), "moved" if vanished else "recognised"
        else:
            entry, outcome = self._watched(file, progress), "indexed"
        if not card.still_has(file):
            return _reported(replace(file, problem="it changed or vanished while it was read."))
        # Content that was read before is sound, whatever the disk did this time.
        if not entry.file.problem or all(twin.problem for twin in twins):
            self._catalogue.put(entry, instead_of=vanished[:1])
        return _reported(entry.file, outcome)

    def _reused(self, twin: File, file: File) -> Entry:
        """A copy keeps its place if its log stayed behind, but not a file whose log was deleted."""
        same = replace(twin, path=file.path, stamp=file.stamp, log_stamp=file.log_stamp)
        entry = Entry(same, self._catalogue.moments(twin.path), self._catalogue.track(twin.path))
        lost_its_log = twin.path == file.path and twin.log_stamp
        return _located(entry) if file.log_stamp or lost_its_log else entry

    def _watched(self, file: File, progress: Progress) -> Entry:
        if not self._watcher:
            self._watcher = self._load()
            progress.begin()
        try:
            duration, moments = self._watcher.watch(file.path, partial(progress.reached, file.path))
        except MediaError as error:
            return Entry(
                replace(file, problem=str(error).removeprefix(f"{printable(file.path)}: "))
            )
        return _located(Entry(replace(file, captioner=self._captioner, duration=duration), moments))

    def _load(self) -> "Watcher":
        """Only now is JAX imported. The catalogue remembers no model that fails to load."""
        from capera_jax.catalogue.embedder import Embedder
        from capera_jax.catalogue.watching import Watcher

        self._before_loading()
        embedder = Embedder.of(self._catalogue, self._options.embedder)
        watcher = Watcher(embedder, self._recipe if self._captioner else None)
        embedder.record_in(self._catalogue)
        if self._captioner:
            self._catalogue.remember("recipe", asdict(self._recipe))
        return watcher


def _located(entry: Entry) -> Entry:
    found = whereabouts(entry.file.path)
    file = replace(
        entry.file,
        filmed=found.filmed.isoformat(timespec="seconds") if found.filmed else "",
        log_stamp=entry.file.log_stamp if found.is_final else "unread",
    )
    moments = [replace(m, place=found.place(m.start, m.end)) for m in entry.moments]
    return Entry(file, moments, outline(found.track))


def _reported(file: File, outcome: str = "") -> str:
    if file.problem:
        log.error("%s: %s", printable(file.path), file.problem)
    return "unreadable" if file.problem else outcome
