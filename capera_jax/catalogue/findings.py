"""Does the reading of files for `index`. It needs no catalogue, so it can run on any machine."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from capera_jax.catalogue import stamps
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.planning import Analysis, FilePlan
from capera_jax.catalogue.records import Copy
from capera_jax.catalogue.scan import stamps_of
from capera_jax.catalogue.store import StoredCopy
from capera_jax.errors import printable
from capera_jax.inference import pipeline
from capera_jax.inference.pipeline import AnalysedEvent, Job
from capera_jax.media.folders import explain
from capera_jax.media.geotags import FileGeotags, read_geotags
from capera_jax.storage import files


class PendingFile(NamedTuple):
    """A file that is to be entered, and the catalogue's records of files at its path."""

    path: Path
    name: Path
    known: Sequence[StoredCopy]


class Unopened(NamedTuple):
    """A file whose content is unknown, and the reason."""

    path: Path
    problem: str


class Finding(NamedTuple):
    """All that was read from a file. If it has a `problem`, it has nothing else."""

    copy: Copy
    geotags: FileGeotags
    analysis: Analysis | None = None
    problem: str = ""

    @classmethod
    def of(cls, copy: Copy, analysis: Analysis | None = None) -> Self:
        """Reads the geotags of a sound file."""
        return cls(copy, read_geotags(copy.path), analysis)


def identify(file: PendingFile) -> Copy | Unopened:
    """Finds a file's digest. It is hashed only if none of the records is of this very file."""
    path = file.path
    try:
        stamp = stamps.stamp_of(path)
        if not path.is_file():  # Reading a pipe would wait for ever.
            raise OSError("not an ordinary file")
        known = matching_copy(path, stamp, file.known)
        return stamped(known.digest if known else files.file_digest(path), path, file.name, stamp)
    except OSError as error:
        return Unopened(path, explain(path, error))


def matching_copy(path: Path, stamp: str, known: Iterable[StoredCopy]) -> StoredCopy | None:
    """Returns the record of the file that is now at a path with this stamp, if there is one."""
    for copy in known:
        if stamps.is_same_file(path, stamp, copy.stamp):
            return copy
    return None


def stamped(digest: str, path: Path, name: Path, stamp: str) -> Copy:
    """Returns the record of a file, with samples of its content and the stamp of its logs."""
    return Copy(digest, path, name, stamps.with_samples(path, stamp), stamps_of(path)[1])


def analyse(
    plans: Iterable[FilePlan], models: Models, reached: Callable[[Path, float], None]
) -> Generator[Finding, None, None]:
    """Runs the pipeline, and yields a finding for each plan in turn.

    `reached` is told up to which second a file has been analysed.
    """
    started: dict[Job, tuple[FilePlan, list[AnalysedEvent]]] = {}

    def jobs() -> Iterator[Job]:
        for plan in plans:
            job = plan.job(models)
            started[job] = plan, []
            yield job

    with contextlib.closing(pipeline.analyse(jobs())) as items:
        for item in items:
            plan, results = started[item.job]
            if isinstance(item, AnalysedEvent):
                results.append(item)
                reached(plan.copy.path, item.span[1])
                continue
            del started[item.job]
            if item.error:
                problem = str(item.error).removeprefix(f"{printable(plan.copy.path)}: ")
                yield Finding(plan.copy, FileGeotags(), problem=problem)
            else:
                yield Finding.of(plan.copy, plan.analysis(results, item.duration))
