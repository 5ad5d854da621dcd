"""A folder of named arrays, many to a file.

A shard is an ArrayRecord file of `.npy` records, and beside it their names, a line for each. It is
called by the digest of its names and never changes, so any number of hosts may add shards at once.
ArrayRecord keeps a checksum of each record, and checks it at every read.
"""

import functools
import io
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from jaxtyping import Bool

from capera_jax.errors import DamagedCache
from capera_jax.media import npy
from capera_jax.storage import files

SHARD_BYTES, SHARD_SECONDS = 256 << 20, 60  # The most work that a killed process loses.
OPEN_SHARDS = 64  # A process may have as few as 256 open files.
RECORDS, NAMES = ".array_record", ".names"


class Shards:
    """What the folder holds now. Many threads may read it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        present = files.names(folder)
        self._shards: list[str] = []
        groups = []  # Each shard's names, as NumPy's bytes, since there may be millions.
        for shard in sorted(name.removesuffix(NAMES) for name in present if name.endswith(NAMES)):
            names = files.fetch(folder / f"{shard}{NAMES}").read_text("latin-1").split()
            is_named = f"{shard}{RECORDS}" in present and files.digest(names) == shard
            if is_named and not self._is_cut_off(folder / f"{shard}{RECORDS}"):
                self._shards.append(shard)
                groups.append(np.array(names, "S"))
        self._starts = np.cumsum([0, *map(len, groups)])
        self._names = np.concatenate(groups) if groups else np.array([], "S")
        self._order = np.argsort(self._names, kind="stable")
        self._open = functools.lru_cache(OPEN_SHARDS)(self._reader)

    def holds(self, names: Sequence[str] | np.ndarray) -> Bool[np.ndarray, " names"]:
        names = np.asarray(names, "S")
        first = self._names.searchsorted(names, "left", self._order)
        return first < self._names.searchsorted(names, "right", self._order)

    def __getitem__(self, name: str) -> np.ndarray:
        # Cast, or NumPy would cast all the names to the type of this one.
        key = np.array(name, self._names.dtype)
        place = self._order[self._names.searchsorted(key, sorter=self._order)]
        assert self._names[place] == name.encode(), f"{name} is not in {self.folder}"
        group = self._starts.searchsorted(place, "right") - 1
        path = self.folder / f"{self._shards[group]}{RECORDS}"
        try:
            (record,) = self._open(path).read([int(place - self._starts[group])])
            return npy.view(record)
        except (EOFError, FileNotFoundError, IndexError, RuntimeError, ValueError) as error:
            files.discard(path)
            raise DamagedCache(f"{path} cannot be read.") from error

    def _is_cut_off(self, path: Path) -> bool:
        """Opening reads only the file's end. A bucket's shard is not fetched for that."""
        return files.local(path).exists() and not self._reader(path).ok()

    @staticmethod
    def _reader(path: Path) -> ArrayRecordReader:
        at_random = "readahead_buffer_size:0,max_parallelism:0"
        return ArrayRecordReader(str(files.fetch(path)), at_random)


def write_shards(folder: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Adds the arrays to the folder as they come. If they stop with an error, the rest are kept."""
    pending: dict[str, bytes] = {}
    size, since = 0, time.monotonic()
    try:
        for name, array in arrays:
            content = io.BytesIO()
            np.save(content, array)
            pending[name] = content.getvalue()
            size += array.nbytes
            if size >= SHARD_BYTES or time.monotonic() - since >= SHARD_SECONDS:
                full, pending = pending, {}  # So that a write that fails is not tried again below.
                size, since = 0, time.monotonic()
                _write(folder, full)
    finally:
        if pending:
            _write(folder, pending)


def _write(folder: Path, records: Mapping[str, bytes]) -> None:
    shard, here = files.digest(list(records)), files.local(folder)
    here.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix=".", dir=here) as scratch:
        writer = ArrayRecordWriter(scratch.name, "group_size:1,uncompressed")
        for record in records.values():
            writer.write(record)
        writer.close()
        for target in [here, folder] if files.in_bucket(folder) else [here]:
            files.copy(Path(scratch.name), target / f"{shard}{RECORDS}")
            files.write_bytes(target / f"{shard}{NAMES}", "\n".join(records).encode())
