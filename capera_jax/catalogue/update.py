"""Adds what is on the disk to a catalogue. Nothing here deletes footage."""

import contextlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from capera_jax.catalogue import findings, geotag_history, stamps
from capera_jax.catalogue.findings import Finding, PendingFile, Unopened
from capera_jax.catalogue.garbage import collector_paused
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.planning import FilePlan, Planner
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.records import Copy, UnreadableFile
from capera_jax.catalogue.scan import LOG_STAMP_PREFIX, FootageScan, decodes, is_gone, stamps_of
from capera_jax.catalogue.store import Store, StoredCopy
from capera_jax.errors import printable

# A file is recognised if its content is known: it is a copy, was touched, or has a new log.
SOUND = ("indexed", "unchanged", "moved", "recognised")
OUTCOMES = (*SOUND, "unreadable")
log = logging.getLogger(__name__)


class Update:
    """One run of `index` over some paths. It plans and stores, wherever the files are read."""

    @collector_paused()
    def __init__(self, catalogue: Store, models: Models, scan: FootageScan) -> None:
        self._catalogue, self.models, self._scan = catalogue, models, scan
        self._planner, self._outcomes = Planner(catalogue, models), Counter[str]()
        self._copies = catalogue.stored_copies()
        self._known = defaultdict[str, list[StoredCopy]](list)  # Cards may share their paths.
        for copy in self._copies:
            self._known[os.path.normcase(copy.path)].append(copy)
        # These copies were online a moment ago, so the outputs need not look for them again.
        self.just_seen = set[StoredCopy]()

    def run(self, enter_all: Callable[["Update", Sequence[Path]], None]) -> Counter[str]:
        """Has `enter_all` read the files that need it, and returns how many had each outcome."""
        if pending := self._pass_over_unchanged():
            self.just_seen.clear()  # The files may take hours, in which a card may be unplugged.
            enter_all(self, pending)
        self._reread_outdated_geotags()
        self._record_unreadable_folders()
        return self._outcomes

    @collector_paused()
    def _pass_over_unchanged(self) -> list[Path]:
        """Counts the files for which nothing is left to do, and returns the others."""
        unreadable = {file.path: file for file in self._catalogue.unreadable()}
        found = [(path, self._unchanged(path)) for path in self._scan.files]
        analysed = self._planner.analysed([copy.digest for _, copy in found if copy])
        pending, restamped, stored = [], [], set(self._copies)
        for path, copy in found:
            bad = unreadable.get(path)
            if bad and stamps.has_stamp(path, bad.stamp) and not decodes(path):
                self._outcomes[_unreadable(path, bad.problem)] += 1
            elif copy and copy.digest in analysed:
                self._outcomes["unchanged"] += 1
                self.just_seen.add(copy)
                if (bad and not bad.stamp) or copy not in stored:
                    restamped.append(copy)
            else:
                pending.append(path)
        with self._catalogue.transaction():
            for copy in restamped:  # With its new times, it need not be opened again.
                self._catalogue.add_copy(copy.as_copy())
        return pending

    def pending_file(self, path: Path) -> PendingFile:
        """Returns what it takes to identify the file at a path."""
        return PendingFile(path, self._scan.name_of(path), self._known[os.path.normcase(path)])

    def plans(
        self,
        copies: Iterable[Copy],
        in_progress: set[str],
        recognised: Callable[[Copy], None],
        postponed: Callable[[Copy], None],
    ) -> Iterator[FilePlan]:
        """Yields a plan for each copy that needs the pipeline, and adds it to `in_progress`.

        A copy of footage that is analysed already goes to `recognised`. One of footage that is in
        progress goes to `postponed`, to be planned again when that has been stored.
        """
        for copy in copies:
            if copy.digest in in_progress:
                postponed(copy)
            elif self._planner.analysed([copy.digest]):
                recognised(copy)
            else:
                in_progress.add(copy.digest)
                yield self._planner.plan(copy)

    def enter(self, found: Iterable[Finding | Unopened], progress: Progress) -> None:
        """Stores what was found of some files in one transaction, and then reports them done."""
        with self._catalogue.transaction():
            outcomes = [self._entered(one) for one in found]
        for path, outcome in outcomes:
            self._outcomes[outcome] += 1
            progress.finished(path, analysed=outcome == "indexed")

    def _entered(self, found: Finding | Unopened) -> tuple[Path, str]:
        if isinstance(found, Unopened):
            return found.path, self._enter_unopened(*found)
        if found.problem:
            return found.copy.path, self._enter_unreadable(found.copy, found.problem)
        return found.copy.path, self._enter_sound(found)

    def _unchanged(self, path: Path) -> StoredCopy | None:
        """Returns a file's record with today's stamps, if the file and its logs are as before."""
        stamp, log_stamp = now = stamps_of(path, self._scan.found.logs_listed(path))
        try:
            copy = findings.matching_copy(path, stamp, self._known[os.path.normcase(path)])
        except OSError:
            return None
        if not (
            copy
            and copy.log_stamp.startswith(LOG_STAMP_PREFIX)
            and stamps.is_same_log((copy.stamp, copy.log_stamp), now)
        ):
            return None
        retimed = stamps.retimed(copy.stamp, stamp)
        is_as_stored = (retimed, log_stamp) == (copy.stamp, copy.log_stamp)
        return copy if is_as_stored else copy._replace(stamp=retimed, log_stamp=log_stamp)

    def _reread_outdated_geotags(self) -> None:
        """It takes no model, so it is done for all that is online, under the paths or not."""
        old = [c.as_copy() for c in self._copies if not c.log_stamp.startswith(LOG_STAMP_PREFIX)]
        scanned = set(self._scan.files if old else ())
        for copy in (copy for copy in old if copy.path not in scanned):
            with contextlib.suppress(OSError):  # It is offline, or the next run will try again.
                stamp = stamps.stamp_of(copy.path)
                if stamps.is_same_file(copy.path, stamp, copy.stamp):
                    fresh = findings.stamped(copy.digest, copy.path, copy.name, stamp)
                    self._save(Finding.of(fresh))

    def _record_unreadable_folders(self) -> None:
        """Records what the scan could not look into, and drops the records that no longer hold.

        Those are of a folder that can be read again, and of a file that is now left out on purpose.
        """
        scan, unseen = self._scan, self._scan.found.unreadable
        for path, problem in unseen.items():
            self._enter_unopened(path, problem)
        recorded = {bad.path for bad in self._catalogue.unreadable()}.difference(scan.files)
        seen = (path for path in recorded if not any(map(path.is_relative_to, unseen)))
        if mended := [path for path in seen if scan.covers(path) and not is_gone(path)]:
            self._catalogue.forget([], mended)

    def _enter_unopened(self, path: Path, problem: str) -> str:
        """With no stamp, the record vouches for no content, so it cannot let `--prune` go ahead."""
        if not is_gone(path):
            name = self._scan.name_of(path)
            self._catalogue.add_unreadable(UnreadableFile(path, name, "", problem))
        return _unreadable(path, problem)

    def _enter_unreadable(self, copy: Copy, problem: str) -> str:
        if copy.is_online() and not self._catalogue.copies(copy.digest):  # Known content is sound.
            self._catalogue.add_unreadable(
                UnreadableFile(copy.path, copy.name, copy.stamp, problem)
            )
        return _unreadable(copy.path, problem)

    def _enter_sound(self, finding: Finding) -> str:
        path, others = finding.copy.path, self._catalogue.copies(finding.copy.digest)
        if not self._save(finding):
            return _unreadable(path, "it changed or vanished while it was read.")
        if finding.analysis:
            return "indexed"
        is_elsewhere = all(other.path != path and not other.is_online() for other in others)
        return "moved" if is_elsewhere else "recognised"

    def _save(self, finding: Finding) -> bool:
        """Enters a copy with its geotags and any new analysis, unless the file has changed."""
        (copy, found, analysis, _), catalogue = finding, self._catalogue
        if stamps_of(copy.path) != (stamps.without_samples(copy.stamp), copy.log_stamp):
            return False
        with catalogue.transaction():
            log_changed = any(
                earlier.path == copy.path and not stamps.is_same_log(earlier.stamps, copy.stamps)
                for earlier in catalogue.copies(copy.digest)
            )
            if analysis:
                catalogue.add_analysis(copy.digest, *analysis)
            catalogue.add_copy(copy if found.is_final else copy._replace(log_stamp="unread"))
            stored = catalogue.geotags(copy.digest)
            spans = self._planner.spans(copy.digest, catalogue.shown_method(copy.digest))
            if (newest := geotag_history.updated(stored, found, spans, log_changed)) != stored:
                catalogue.add_geotags(copy.digest, newest)
        return True


def enter_here(update: Update, paths: Sequence[Path]) -> None:
    """Reads the files in this process, and stores each one as soon as it is done."""

    def identified() -> Iterator[Copy]:
        for path in paths:
            found = findings.identify(update.pending_file(path))
            if isinstance(found, Unopened):
                update.enter([found], progress)
            else:
                yield found

    def recognised(copy: Copy) -> None:
        update.enter([Finding.of(copy)], progress)

    waiting: Iterable[Copy] = identified()
    with Progress(paths, lambda: update.models.seconds_loading) as progress:
        while waiting:
            in_progress, later = set[str](), list[Copy]()
            plans = update.plans(waiting, in_progress, recognised, later.append)
            with contextlib.closing(
                findings.analyse(plans, update.models, progress.reached)
            ) as found:
                for finding in found:
                    update.enter([finding], progress)
                    in_progress.remove(finding.copy.digest)
            waiting = later


def _unreadable(path: Path, problem: str) -> str:
    log.error("%s: %s", printable(path), problem)
    return "unreadable"
