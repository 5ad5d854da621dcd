"""The `index` command: brings a catalogue up to date with the disk, a file at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from capera_jax import files, locks
from capera_jax.catalogue import card, outputs, store
from capera_jax.catalogue.card import Card
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.recipe import Recipe
from capera_jax.catalogue.records import File, Moment
from capera_jax.catalogue.store import Store
from capera_jax.errors import MediaError, printable, refuse_if
from capera_jax.media.tracks import outline
from capera_jax.media.whereabouts import Whereabouts, whereabouts
from capera_jax.report.page import counted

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


@dataclass(frozen=True)
class Summary:
    outcomes: Counter[str]
    moments: int
    page: Path

    @property
    def unreadable(self) -> int:
        return self.outcomes["unreadable"]

    @property
    def sound(self) -> int:
        return sum(self.outcomes[name] for name in SOUND)

    def __str__(self) -> str:
        counts = ", ".join(f"{self.outcomes[n]:,} {n}" for n in OUTCOMES if self.outcomes[n])
        done = f"Files: {counts}. " if counts else ""
        return f"{done}{printable(self.page)} has {counted(self.moments, 'moment')}."


def index(
    paths: Sequence[Path], folder: Path, options: Options, before_loading: Callable[[], None]
) -> Summary:
    """Without paths, only what is made from the catalogue is written again."""
    footage = Card(paths)
    if not paths:
        store.check_exists(folder)
    refuse_if(
        any(map(folder.resolve().is_relative_to, footage.folders)),
        f"{folder} is among the footage, which is never written to. Choose another --output.",
    )
    outputs.check_free(folder)
    with locks.lock(folder, "--output"), store.opened(folder, create=True) as catalogue:
        if options.places is not None:
            catalogue.remember("places", options.places)
        outcomes = Run(catalogue, options, before_loading).update(footage)
        outputs.write(catalogue, folder)
        return Summary(outcomes, catalogue.count_moments(), folder / outputs.PAGE)


class Run:
    def __init__(
        self, catalogue: Store, options: Options, before_loading: Callable[[], None]
    ) -> None:
        self._catalogue, self._options, self._before_loading = catalogue, options, before_loading
        self._earlier = Recipe(**catalogue.setting("recipe", {}))
        self._recipe = self._earlier.updated(options.model, options.overrides)
        self._captioner = self._recipe.digest if options.captions else ""

    def update(self, footage: Card) -> Counter[str]:
        known = {file.path: file for file in self._catalogue.files()}
        outcomes, stale = Counter[str](), []
        for path in footage.files:
            if path in known and self._is_current(known[path]):
                outcomes[_reported(known[path], "unchanged")] += 1
            else:
                stale.append(path)
        with Progress(stale) as self._progress:
            for path in stale:
                outcome = self._enter(path, known.get(path))
                self._progress.finished(path, watched=outcome == "indexed")
                outcomes[outcome] += 1
        # Last, since a file that seems deleted may turn up under another name.
        deleted = footage.deleted(file.path for file in self._catalogue.files())
        self._catalogue.remove(deleted)
        if self._recipe.digest == self._earlier.digest:  # The model may have moved.
            self._catalogue.remember("recipe", asdict(self._recipe))
        return outcomes + Counter(removed=len(deleted))

    def _is_current(self, file: File) -> bool:
        try:
            stamps = card.stamp(file.path), card.log_stamp(file.path)
        except OSError:
            return False
        return stamps == (file.stamp, file.log_stamp) and self._will_do(file)

    def _will_do(self, file: File) -> bool:
        """A run without captions keeps those that there are."""
        return self._captioner in ("", file.captioner)

    def _enter(self, path: Path, before: File | None) -> str:
        try:
            file = _identify(path, before)
        except OSError as error:  # It may pass, so what the catalogue has of the file stays.
            log.error("%s: %s.", printable(path), error.strerror or error)
            return "unreadable"
        twins = self._catalogue.with_content(file.digest)
        vanished = [twin.path for twin in twins if card.is_gone(twin.path)]
        if twin := next(filter(self._will_do, twins), None):
            file = replace(twin, path=path, stamp=file.stamp, log_stamp=file.log_stamp)
            moments = self._catalogue.moments(twin.path)
            outcome = "moved" if vanished else "recognised"
        else:
            file, moments = self._watch(replace(file, captioner=self._captioner))
            outcome = "indexed"
        if not self._is_current(file):
            log.error("%s changed or vanished while it was read. Run again.", printable(path))
            return "unreadable"
        self._put(file, moments, instead_of=vanished[:1])
        return _reported(file, outcome)

    def _watch(self, file: File) -> tuple[File, list[Moment]]:
        reached = partial(self._progress.reached, file.path)
        try:
            duration, moments = self._watcher.watch(file.path, reached)
        except MediaError as error:
            return replace(file, problem=str(error).removeprefix(f"{printable(file.path)}: ")), []
        return replace(file, duration=duration), moments

    def _put(self, file: File, moments: Sequence[Moment], instead_of: Sequence[Path]) -> None:
        """Places are read anew, since a file's log may have changed or stayed behind."""
        found = Whereabouts() if file.problem else whereabouts(file.path)
        filmed = found.filmed.isoformat(timespec="seconds") if found.filmed else ""
        placed = [replace(m, place=found.place(m.start, m.end)) for m in moments]
        self._catalogue.put(replace(file, filmed=filmed), outline(found.track), placed, instead_of)

    @cached_property
    def _watcher(self) -> "Watcher":
        """Only now is JAX imported. The catalogue remembers no model that fails to load."""
        from capera_jax.catalogue.embedder import Embedder
        from capera_jax.catalogue.watching import Watcher

        self._before_loading()
        embedder = Embedder.of(self._catalogue, self._options.embedder)
        watcher = Watcher(embedder, self._recipe if self._captioner else None)
        embedder.record_in(self._catalogue)
        if self._captioner:
            self._catalogue.remember("recipe", asdict(self._recipe))
        self._progress.begin()
        return watcher


def _identify(path: Path, before: File | None) -> File:
    stamp = card.stamp(path)
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise OSError("not an ordinary file")
    digest = before.digest if before and before.stamp == stamp else files.file_digest(path)
    return File(path, stamp, card.log_stamp(path), digest)


def _reported(file: File, outcome: str) -> str:
    if file.problem:
        log.error("%s: %s", printable(file.path), file.problem)
    return "unreadable" if file.problem else outcome
