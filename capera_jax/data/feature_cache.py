"""Each clip is decoded once: what is made of it is cached under all that affects it."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from tqdm import tqdm

from capera_jax.data.shards import Shards, write_shards
from capera_jax.errors import MediaError, RunStopped
from capera_jax.media.sampling import ClipFrames
from capera_jax.parallel import hosts
from capera_jax.parallel.threads import cores, read_ahead
from capera_jax.storage import files

FORMAT = 1
Extract = Callable[[Iterable[ClipFrames]], Iterator[np.ndarray]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The making of one entry, which has a row for each of its clips or windows."""

    clips: int
    reads: Sequence[
        Callable[[], Iterable[ClipFrames]]
    ]  # They come from these, each a modest piece.


@dataclass(frozen=True)
class Cache:
    kind: str  # "features" or "frames".
    folder: Path
    extract: Extract
    clip_bytes: int

    @classmethod
    def of(
        cls, cache_dir: Path, kind: str, extract: Extract, clip_bytes: int, key: dict[str, Any]
    ) -> Self:
        """`key` holds all that affects an entry, beside its name."""
        return cls(kind, cache_dir / kind / f"v{FORMAT}-{files.digest(key)}", extract, clip_bytes)

    def fill(
        self, names: Sequence[str], jobs: Sequence[Job], title: str
    ) -> tuple[Shards, dict[str, str]]:
        """Makes the entries that are missing. Returns all, and why any could not be made.

        Each shard appears whole, so an interrupted run resumes. The hosts divide the work.
        """
        keys = np.array(names, "S")
        ordered, firsts = np.unique(keys, return_index=True)
        failed: dict[str, str] = {}

        def make_missing(places: np.ndarray) -> None:
            """Every host learns of every failure, so that all leave out the same videos."""

            def work() -> dict[str, str]:
                missing = places[~Shards(self.folder).holds(keys[places])].tolist()
                wanted = {names[i]: jobs[i] for i in missing if names[i] not in failed}
                return self._make(wanted, title) if wanted else {}

            for messages in hosts.on_every_host(work):
                failed.update(messages)

        shards = Shards(self.folder)
        absent = int((~shards.holds(ordered)).sum())
        cached = len(names) - absent
        log.info(f"{self.kind.capitalize()} of {title}: {cached} cached, {absent} to compute.")
        if not any(hosts.gather(absent)):
            return shards, failed
        distinct = np.sort(firsts)
        make_missing(distinct[jax.process_index() :: jax.process_count()])
        make_missing(distinct)  # Nothing is left, unless the hosts do not share their cache.
        return Shards(self.folder), failed

    def has_room(self, names: Sequence[str], title: str) -> bool:
        """Whether every host can keep these clips, and still have half of its free disk."""
        here = files.local(self.folder)
        absent = ~Shards(here).holds(np.unique(np.array(names, "S")))
        needed, free = int(absent.sum()) * self.clip_bytes, 0
        with contextlib.suppress(OSError):  # A cache that cannot be written in has no room.
            free = self._free_bytes()
        if all(hosts.gather(2 * needed <= free)):
            return True
        log.warning(
            f"The {self.kind} of {title} are decoded again at every pass. To cache their "
            f"{needed / 1e9:.1f} GB, every host needs twice that free; {here} has "
            f"{free / 1e9:.1f} GB. Make room, or set --config.cache_dir=DIR"
        )
        return False

    def _free_bytes(self) -> int:
        """On this host's disk. Raises if the cache cannot be written in."""
        here = files.local(self.folder)
        here.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=here).close()
        return shutil.disk_usage(here).free

    def _make(self, jobs: dict[str, Job], title: str) -> dict[str, str]:
        clips = sum(job.clips for job in jobs.values())
        if (needed := clips * self.clip_bytes) > (free := self._free_bytes()):
            raise RunStopped(
                f"The {self.kind} need {needed / 1e9:.1f} GB, and {files.local(self.folder)} has "
                f"{free / 1e9:.1f} GB free.\nMake room, or move the cache with --config.cache_dir."
            )
        failed: dict[str, str] = {}
        owners: deque[str] = deque()  # Of the clips that are on their way through `extract`.

        def decoded() -> Iterator[ClipFrames]:
            reads = [(name, read) for name, job in jobs.items() for read in job.reads]
            pieces = read_ahead(_attempt, [read for _, read in reads], cores())
            for (name, _), piece in zip(reads, pieces, strict=True):
                if isinstance(piece, MediaError):
                    failed[name] = str(piece)
                    continue
                for clip in piece:
                    owners.append(name)
                    yield clip

        def entries() -> Iterator[tuple[str, np.ndarray]]:
            tagged = ((owners.popleft(), row) for row in self.extract(decoded()))
            label = f"{self.kind} of {title}"
            counted = tqdm(tagged, label, clips, mininterval=1, disable=not hosts.is_leader())
            for name, group in itertools.groupby(counted, lambda pair: pair[0]):
                # No further than its last row, so that a failure in the next does not lose it.
                rows = [row for _, row in itertools.islice(group, jobs[name].clips)]
                if len(rows) == jobs[name].clips:
                    yield name, np.stack(rows)

        write_shards(self.folder, entries())
        return failed


def _attempt(read: Callable[[], Iterable[ClipFrames]]) -> Iterable[ClipFrames] | MediaError:
    try:
        return read()
    except MediaError as error:
        return error
