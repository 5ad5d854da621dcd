"""Runs the `index` command, which updates a catalogue, may prune it, and writes its outputs."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from capera_jax.catalogue import database, opening, outputs
from capera_jax.catalogue.cluster.options import ClusterOptions
from capera_jax.catalogue.models import ModelOptions, Models
from capera_jax.catalogue.scan import FootageScan, is_gone
from capera_jax.catalogue.stamps import has_stamp
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.update import OUTCOMES, SOUND, Update, enter_here
from capera_jax.errors import first_few, printable, refuse_if
from capera_jax.media.survey import Found
from capera_jax.pages.rendering import counted
from capera_jax.storage import locks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexResult:
    """What a run of `index` did. As a string, it is what the command prints."""

    outcomes: Counter[str]
    forgotten: Sequence[Path]
    offline: int
    moments: int
    page: Path
    found: Found

    @property
    def unreadable(self) -> int:
        """The number of files and folders that could not be read."""
        return self.outcomes["unreadable"] + len(self.found.unreadable)

    @property
    def sound(self) -> int:
        """The number of files that were read, or were known already."""
        return sum(self.outcomes[name] for name in SOUND)

    def __str__(self) -> str:
        counts = {name: self.outcomes[name] for name in OUTCOMES}
        counts |= {"offline": self.offline, "forgotten": len(self.forgotten)}
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        files = f"Files: {listed}. " if listed else ""
        total = f"{files}{printable(self.page)} has {counted(self.moments, 'moment')}."
        lines = [f"Forgot {printable(path)}" for path in self.forgotten]
        return "\n".join([*lines, total, self.found.not_read(self.unreadable)]).rstrip()


def index(
    paths: Sequence[Path],
    folder: Path,
    options: ModelOptions,
    *,
    places: bool | None,
    prune: bool,
    cluster: ClusterOptions | None,
) -> IndexResult:
    """Adds the footage under the paths to the catalogue in `folder`, and writes the outputs.

    Without paths it only writes the outputs. If `places` is None, the stored choice stays.
    """
    scan = FootageScan(paths, may_be_empty=prune)
    if not scan.files:
        if scan.found.unreadable and not (folder / database.NAME).exists():
            raise scan.found.nothing_found()
        database.check_exists(folder)
    refuse_if(
        any(map(folder.resolve().is_relative_to, scan.folders)),
        f"{folder} is among the footage, which is never written to. Choose another --output.",
    )
    outputs.check_free(folder)
    with locks.lock(folder, "--output"), opening.for_writing(folder) as catalogue:
        if places is not None:
            catalogue.remember("places", places)
        models = Models(catalogue, options)
        update = Update(catalogue, models, scan)
        outcomes = update.run(
            partial(_enter_on, cluster, catalogue, options) if cluster else enter_here
        )
        if any(outcomes[name] for name in SOUND):
            models.remember_choice()
        forgotten = _prune(catalogue, scan) if prune else []
        contents = outputs.write(catalogue, folder, update.just_seen)
        offline, page = contents.offline, folder / outputs.PAGE
        return IndexResult(outcomes, forgotten, offline, contents.count, page, scan.found)


def _enter_on(
    cluster: ClusterOptions,
    catalogue: Store,
    options: ModelOptions,
    update: Update,
    paths: Sequence[Path],
) -> None:
    """Ray is imported here, so a run with nothing to read needs no cluster."""
    from capera_jax.catalogue.cluster.driver import enter_on_cluster
    from capera_jax.catalogue.cluster.worker import Setup

    enter_on_cluster(cluster, Setup.of(catalogue, options), update, paths)


def _prune(catalogue: Store, scan: FootageScan) -> list[Path]:
    """Forgets what is no longer under the scanned paths, and returns where that footage was.

    Footage that is also known at another path stays, even if it is offline there too. The files
    that are there must be indexed first, so that a moved file is known at its new path.
    """
    if unseen := list(scan.found.unreadable):  # Whatever seems gone may have been moved there.
        log.error("Nothing is pruned, since %s cannot be read.", first_few(unseen, 3))
        return []
    copies = catalogue.copies()
    covered = [copy for copy in copies if scan.covers(copy.path)]
    online = {copy for copy in covered if copy.is_online()}
    indexed_paths = {copy.path for copy in online}
    bad = [file for file in catalogue.unreadable() if scan.covers(file.path)]
    accounted_for = indexed_paths | {file.path for file in bad if has_stamp(file.path, file.stamp)}
    # Unlike `Path.is_file`, this does not raise for a link into a folder that we may not enter.
    unread = set(filter(os.path.isfile, scan.files)) - accounted_for
    if unread or not scan.is_still_there():  # What seems gone may be one of those files.
        log.error("Nothing is pruned, since some files vanished or failed while they were read.")
        return []
    offline = set(covered) - online
    absent = {copy for copy in offline if copy.path in indexed_paths or is_gone(copy.path)}
    remaining = {copy.digest for copy in copies if copy not in absent}
    last_paths = {copy.digest: copy.path for copy in covered if copy.digest not in remaining}
    for copy in sorted(absent):
        if copy.digest in remaining:
            log.info("%s has gone, but its footage is known elsewhere.", printable(copy.path))
    catalogue.forget(absent, [file.path for file in bad if is_gone(file.path)])
    return sorted(last_paths.values())
