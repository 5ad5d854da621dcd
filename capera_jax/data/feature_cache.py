"""Decodes and encodes the clips that the cache lacks, so that each is done once for all runs."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capera_jax.data.cache_filling import fill_shards
from capera_jax.errors import MediaError, RunStopped
from capera_jax.media.sampling import ClipFrames
from capera_jax.parallel import hosts
from capera_jax.parallel.threads import cores, read_ahead
from capera_jax.progress import ProgressBar
from capera_jax.storage import files
from capera_jax.storage.shards import Shards, write_shards

ClipDecoder = Callable[[], Iterable[ClipFrames]]
ClipsEncoder = Callable[[Iterable[ClipFrames]], Iterator[np.ndarray]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    """The work that makes one cached array, which has a row for each of its clips or windows."""

    clips: int
    decoders: Sequence[ClipDecoder]  # Each decodes a few of the clips, which bounds the memory.


@dataclass(frozen=True)
class FeatureCache:
    """The features or frames in one folder of the cache, and the encoder that makes them."""

    folder: Path
    encode: ClipsEncoder
    clip_bytes: int

    @property
    def _kind(self) -> str:
        return self.folder.parent.name  # It is "features" or "frames".

    def fill(
        self, names: Sequence[str], extractions: Sequence[Extraction], title: str
    ) -> tuple[Shards, dict[str, str]]:
        """Makes the missing arrays. Returns all arrays, and the error of each that failed."""

        def make(places: list[int]) -> dict[str, str]:
            return self._make({names[i]: extractions[i] for i in places}, title)

        return fill_shards(self.folder, names, make, f"{self._kind.capitalize()} of {title}")

    def has_room(self, names: Sequence[str], title: str) -> bool:
        """Returns whether every host can keep these clips and still have half of its free disk."""
        here = files.local(self.folder)
        absent = ~Shards(here).holds(np.unique(np.array(names, "S")))
        needed, free = int(absent.sum()) * self.clip_bytes, 0
        with contextlib.suppress(OSError):  # A read-only cache has no room.
            free = self._free_bytes()
        if all(hosts.gather(2 * needed <= free)):
            return True
        log.warning(
            f"The {self._kind} of {title} are decoded again at every pass. To cache their "
            f"{needed / 1e9:.1f} GB, every host needs twice that free; {here} has "
            f"{free / 1e9:.1f} GB. Make room, or set --config.cache_dir=DIR"
        )
        return False

    def _free_bytes(self) -> int:
        """Returns the free space on this host's disk, or raises if the cache is read-only."""
        here = files.local(self.folder)
        here.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=here).close()
        return shutil.disk_usage(here).free

    def _make(self, wanted: dict[str, Extraction], title: str) -> dict[str, str]:
        clips = sum(extraction.clips for extraction in wanted.values())
        if (needed := clips * self.clip_bytes) > (free := self._free_bytes()):
            raise RunStopped(
                f"The {self._kind} need {needed / 1e9:.1f} GB, and {files.local(self.folder)} has "
                f"{free / 1e9:.1f} GB free.\nMake room, or move the cache with --config.cache_dir."
            )
        failed: dict[str, str] = {}
        in_encoder: deque[str] = deque()  # For each clip that is being encoded, its array's name.

        def decoded() -> Iterator[ClipFrames]:
            decoders = [(name, decode) for name in wanted for decode in wanted[name].decoders]
            pieces = read_ahead(_attempt, [decode for _, decode in decoders], cores())
            for (name, _), piece in zip(decoders, pieces, strict=True):
                if isinstance(piece, MediaError):
                    failed[name] = str(piece)
                    continue
                for clip in piece:
                    in_encoder.append(name)
                    yield clip

        def arrays() -> Iterator[tuple[str, np.ndarray]]:
            named = ((in_encoder.popleft(), row) for row in self.encode(decoded()))
            label, hidden = f"{self._kind} of {title}", not hosts.is_leader()
            counted = ProgressBar(named, label, clips, mininterval=1, disable=hidden)
            for name, group in itertools.groupby(counted, lambda pair: pair[0]):
                # Reading stops at the last row, so that a failure in the next array keeps this one.
                rows = [row for _, row in itertools.islice(group, wanted[name].clips)]
                if len(rows) == wanted[name].clips:
                    yield name, np.stack(rows)

        write_shards(self.folder, arrays())
        return failed


def _attempt(decode: ClipDecoder) -> Iterable[ClipFrames] | MediaError:
    try:
        return decode()
    except MediaError as error:
        return error
