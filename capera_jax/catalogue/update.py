"""Adds what is on the disk to a catalogue. Nothing here deletes footage."""

import contextlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from capera_jax.catalogue import geotag_history, stamps
from capera_jax.catalogue.garbage import collector_paused
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.planning import Analysis, FilePlan, Planner
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.records import Copy, UnreadableFile
from capera_jax.catalogue.scan import LOG_STAMP_PREFIX, FootageScan, decodes, is_gone, stamps_of
from capera_jax.catalogue.store import Store, StoredCopy
from capera_jax.errors import InputError, printable
from capera_jax.inference import pipeline
from capera_jax.inference.pipeline import Job
from capera_jax.media.folders import explain
from capera_jax.media.geotags import read_geotags
from capera_jax.storage import files

# A file is recognised if its content is known: it is a copy, was touched, or has a new log.
SOUND = ("indexed", "unchanged", "moved", "recognised")
OUTCOMES = (*SOUND, "unreadable")
log = logging.getLogger(__name__)


class Update:
    """One run of `index` over some paths. Each file is stored in a transaction of its own."""

    @collector_paused()
    def __init__(self, catalogue: Store, models: Models, scan: FootageScan) -> None:
        self._catalogue, self._models, self._scan = catalogue, models, scan
        self._planner, self._outcomes = Planner(catalogue, models), Counter[str]()
        self._copies = catalogue.stored_copies()
        self._known = defaultdict[str, list[StoredCopy]](list)  # Cards may share their paths.
        for copy in self._copies:
            self._known[os.path.normcase(copy.path)].append(copy)
        # These copies were online a moment ago, so the outputs need not look for them again.
        self.just_seen = set[StoredCopy]()

    def run(self) -> Counter[str]:
        """Returns how many files had each of the outcomes."""
        pending = self._pass_over_unchanged()
        if pending:  # They may take hours, in which a card may be unplugged.
            self.just_seen.clear()
        with Progress(pending, lambda: self._models.seconds_loading) as progress:
            while pending:
                pending = self._enter_all(pending, progress)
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

    def _enter_all(self, paths: Sequence[Path], progress: Progress) -> list[Path]:
        """Enters the files, and returns each second copy of some footage, for another round."""
        plans: dict[Job, FilePlan] = {}
        later: list[Path] = []

        def finish(path: Path, outcome: str) -> None:
            progress.finished(path, analysed=outcome == "indexed")
            self._outcomes[outcome] += 1

        def jobs() -> Iterator[Job]:
            for path in paths:
                try:
                    copy = self._identified(path)
                except OSError as error:
                    finish(path, self._enter_unopened(path, explain(path, error)))
                    continue
                if self._planner.analysed([copy.digest]):
                    finish(path, self._enter(copy, None))
                elif any(plan.copy.digest == copy.digest for plan in plans.values()):
                    later.append(path)
                else:
                    plan = self._planner.plan(copy)
                    plans[plan.job] = plan
                    yield plan.job

        with contextlib.closing(pipeline.analyse(jobs())) as items:
            for item in items:
                plan, path = plans[item.job], item.job.path
                if isinstance(item, pipeline.AnalysedEvent):
                    plan.results.append(item)
                    progress.reached(path, item.span[1])
                    continue
                del plans[item.job]
                if item.error:
                    finish(path, self._enter_unreadable(plan.copy, item.error))
                else:
                    finish(path, self._enter(plan.copy, plan.analysis(item.duration)))
        return later

    def _known_copy(self, path: Path, stamp: str) -> StoredCopy | None:
        """Returns the record of the file that is now at a path with this stamp, if there is one."""
        for copy in self._known[os.path.normcase(path)]:
            if stamps.is_same_file(path, stamp, copy.stamp):
                return copy
        return None

    def _unchanged(self, path: Path) -> StoredCopy | None:
        """Returns a file's record with today's stamps, if the file and its logs are as before."""
        stamp, log_stamp = now = stamps_of(path, self._scan.found.logs_listed(path))
        try:
            copy = self._known_copy(path, stamp)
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

    def _identified(self, path: Path) -> Copy:
        stamp = stamps.stamp_of(path)
        if not path.is_file():  # Reading a pipe would wait for ever.
            raise OSError("not an ordinary file")
        known = self._known_copy(path, stamp)
        copy = self._stamped(known.digest if known else files.file_digest(path), path, stamp)
        # So that no file is hashed twice.
        self._known[os.path.normcase(path)].append(StoredCopy(*map(str, copy)))
        return copy

    def _stamped(self, digest: str, path: Path, stamp: str) -> Copy:
        sampled = stamps.with_samples(path, stamp)
        return Copy(digest, path, self._scan.name_of(path), sampled, stamps_of(path)[1])

    def _reread_outdated_geotags(self) -> None:
        """It takes no model, so it is done for all that is online, under the paths or not."""
        old = [c.as_copy() for c in self._copies if not c.log_stamp.startswith(LOG_STAMP_PREFIX)]
        scanned = set(self._scan.files if old else ())
        for copy in (copy for copy in old if copy.path not in scanned):
            with contextlib.suppress(OSError):  # It is offline, or the next run will try again.
                stamp = stamps.stamp_of(copy.path)
                if stamps.is_same_file(copy.path, stamp, copy.stamp):
                    fresh = self._stamped(copy.digest, copy.path, stamp)
                    self._save(fresh._replace(name=copy.name), None)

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

    def _enter_unreadable(self, copy: Copy, error: InputError) -> str:
        problem = str(error).removeprefix(f"{printable(copy.path)}: ")
        if copy.is_online() and not self._catalogue.copies(copy.digest):  # Known content is sound.
            self._catalogue.add_unreadable(
                UnreadableFile(copy.path, copy.name, copy.stamp, problem)
            )
        return _unreadable(copy.path, problem)

    def _enter(self, copy: Copy, analysis: Analysis | None) -> str:
        path, others = copy.path, self._catalogue.copies(copy.digest)
        if not self._save(copy, analysis):
            return _unreadable(path, "it changed or vanished while it was read.")
        if analysis:
            return "indexed"
        is_elsewhere = all(other.path != path and not other.is_online() for other in others)
        return "moved" if is_elsewhere else "recognised"

    def _save(self, copy: Copy, analysis: Analysis | None) -> bool:
        """Enters a copy with its geotags and any new analysis, unless the file has changed."""
        found, catalogue = read_geotags(copy.path), self._catalogue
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


def _unreadable(path: Path, problem: str) -> str:
    log.error("%s: %s", printable(path), problem)
    return "unreadable"
