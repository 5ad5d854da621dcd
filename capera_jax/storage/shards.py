"""The cache's file format: shards, each of which holds many named arrays.

A shard is the size of its header in eight bytes, the header, and then a record for each array. A
record is the array's bytes, a line with its type and shape, and a checksum of both. The header is
a record too, which lists the names and sizes of the others. Spaces pad each line, so that the next
array is aligned and a CPU can compute on it where it lies.
"""

import contextlib
import json
import mmap
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from jaxtyping import Bool, Int

from capera_jax.errors import DamagedCache
from capera_jax.storage import files

SUFFIX = ".shard"
SHARD_BYTES, SHARD_SECONDS = 256 << 20, 60  # A killed process loses at most this much work.
CHECKSUM_BYTES = 8  # It is XXH3, since zlib's CRC-32 takes longer than reading the frames does.
LONGEST_LINE = 1024
ALIGNMENT = 64  # JAX copies an array that starts elsewhere.


class Shards:
    """The arrays that a folder of shards holds now, by name. Many threads may read them."""

    def __init__(self, folder: Path) -> None:
        self._paths: list[Path] = []
        # These are NumPy arrays, since there may be millions of names.
        names, spans = [np.array([], "S")], [np.zeros((0, 2), int)]
        for path in (folder / name for name in sorted(files.names(folder))):
            if path.suffix != SUFFIX:
                continue
            # A bucket's shard is fetched only when one of its arrays is read.
            nearest = files.local(path) if files.local(path).exists() else path
            with contextlib.suppress(DamagedCache), _checking(path), nearest.open("rb") as file:
                own_names, own_spans = _read_header(file)
                self._paths.append(path)
                names.append(np.array(own_names, "S"))
                spans.append(own_spans)
        self._ends = np.cumsum([len(own) for own in names[1:]])
        self._names, self._spans = np.concatenate(names), np.concatenate(spans)
        self._order = np.argsort(self._names, kind="stable")

    def holds(self, names: Sequence[str] | np.ndarray) -> Bool[np.ndarray, " names"]:
        """Returns whether an array is stored under each of the names."""
        names = np.asarray(names, "S")
        first = self._names.searchsorted(names, "left", self._order)
        return first < self._names.searchsorted(names, "right", self._order)

    def __getitem__(self, name: str) -> np.ndarray:
        # Without this cast, NumPy would cast all the names to the type of this one.
        key = np.array(name, self._names.dtype)
        place = self._order[self._names.searchsorted(key, sorter=self._order)]
        assert self._names[place] == name.encode(), f"{name} is not in the cache"
        path = self._paths[self._ends.searchsorted(place, "right")]
        with _checking(path), files.fetch(path).open("rb") as file:
            return _read_record(file, *self._spans[place].tolist())


def write_shards(folder: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Adds arrays to a folder as they come, and keeps those that came before any error.

    A shard is named after its arrays and never changes, so many hosts may add shards at once.
    """
    pending: dict[str, np.ndarray] = {}
    size, since = 0, time.monotonic()

    def flush() -> None:
        full = pending.copy()
        pending.clear()  # A write that fails is not tried again.
        write_shard(folder / f"{files.digest(list(full))}{SUFFIX}", full)

    try:
        for name, array in arrays:
            pending[name] = array
            size += array.nbytes
            if size >= SHARD_BYTES or time.monotonic() - since >= SHARD_SECONDS:
                flush()
                size, since = 0, time.monotonic()
    finally:
        if pending:
            flush()


def write_shard(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes one shard. If it is for a bucket, this host keeps a copy."""
    records = [_record(array) for array in arrays.values()]
    contents = json.dumps([list(arrays), [sum(map(len, record)) for record in records]])
    header = _record(np.frombuffer(contents.encode(), np.uint8), start=8)
    with files.atomic_write(files.local(path)) as file:
        file.write(sum(map(len, header)).to_bytes(8))
        for record in (header, *records):
            file.writelines(record)
    if files.in_bucket(path):
        files.copy(files.local(path), path)


def read_shard(path: Path) -> dict[str, np.ndarray]:
    """Returns all the arrays of one shard."""
    with files.fetch(path).open("rb") as file, _checking(path):
        names, spans = _read_header(file)
        arrays = [_read_record(file, start, size) for start, size in spans.tolist()]
        return dict(zip(names, arrays, strict=True))


def map_shard(path: Path) -> dict[str, np.ndarray]:
    """Returns all the arrays of a local shard without copying them. Processes share the memory."""
    with path.open("rb") as file, _checking(path):
        names, spans = _read_header(file)
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        arrays = [_array(mapped[start : start + size]) for start, size in spans.tolist()]
        return dict(zip(names, arrays, strict=True))


@contextlib.contextmanager
def _checking(path: Path) -> Iterator[None]:
    """Drops a shard that proves to be damaged, so that its arrays are made again."""
    try:
        yield
    except (FileNotFoundError, ValueError) as error:
        files.discard(path)
        raise DamagedCache(f"{path} cannot be read.") from error


def _record(array: np.ndarray, start: int = 0) -> tuple[memoryview, bytes, bytes]:
    values = array.ravel().view(np.uint8).data
    description = b"\n" + json.dumps([array.dtype.str, array.shape]).encode()
    description += b" " * (-(start + len(values) + len(description) + CHECKSUM_BYTES) % ALIGNMENT)
    checksum = xxhash.xxh3_64(values)
    checksum.update(description)
    return values, description, checksum.digest()


def _read_record(file: IO[bytes], start: int, size: int) -> np.ndarray:
    file.seek(start)
    return _array(memoryview(file.read(size)))


def _array(record: memoryview) -> np.ndarray:
    content, checksum = record[:-CHECKSUM_BYTES], record[-CHECKSUM_BYTES:]
    if xxhash.xxh3_64_digest(content) != checksum:
        raise ValueError("a record's checksum differs")
    dtype, shape = json.loads(bytes(content[-LONGEST_LINE:]).rpartition(b"\n")[2])
    return np.ndarray(shape, dtype, record)


def _read_header(file: IO[bytes]) -> tuple[list[str], Int[np.ndarray, "records 2"]]:
    """Returns the records' names, and the start and size of each."""
    header_size = int.from_bytes(file.read(8))
    file_size = file.seek(0, os.SEEK_END)
    names, sizes = json.loads(_read_record(file, 8, min(header_size, file_size)).tobytes())
    bounds = np.cumsum([8 + header_size, *sizes])
    if bounds[-1] != file_size:
        raise ValueError("the shard is cut off")
    return names, np.stack([bounds[:-1], np.diff(bounds)], axis=1)
