"""Results that follow from a data set alone are worked out once, and kept as Parquet files."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from capera_jax.storage import checksums, files

LINES_AT_ONCE = 4096


@functools.cache
def code_digest() -> bytes:
    """Of this package, so that no result outlives a change in how it is made."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return files.digest([files.file_digest(path) for path in sources]).encode()


@dataclass(frozen=True)
class Derived:
    """A folder of results. One that is absent, outdated or damaged is made again."""

    folder: Path

    @classmethod
    def within(cls, cache_dir: Path) -> "Derived":
        return cls(cache_dir / "derived")

    def of(self, subject: str) -> "Derived":
        return Derived(self.folder / subject)

    def table(self, name: str, make: Callable[[], pa.Table], *affects: Any) -> pa.Table:
        """What `make` gives, stored under its name and all else that `affects` it."""
        path = self.folder / f"{name}-{files.digest(affects)}.parquet"
        table = _read(path)
        if table is None:
            table = make().replace_schema_metadata({"code": code_digest()})
            # A cache that cannot be written in still serves.
            with contextlib.suppress(OSError):
                with files.atomic_write(path) as file:
                    parquet.write_table(table, file, write_statistics=False)
                checksums.write_beside(path)  # Parquet's own leave out the footer.
        pa.default_memory_pool().release_unused()  # Arrow would keep as much again as the table.
        return table

    def value(self, name: str, make: Callable[[], Any], *affects: Any) -> Any:
        """As `table`, for anything that JSON can hold."""
        table = self.table(name, lambda: pa.table({"json": [json.dumps(make())]}), *affects)
        return json.loads(table["json"][0].as_py())

    def json_lines(self, name: str, values: Iterable[Any]) -> Iterator[str]:
        """Each value as JSON. They are gone through only if they are not stored."""
        encode = json.JSONEncoder(ensure_ascii=False).encode
        table = self.table(name, lambda: pa.table({"json": pa.array(map(encode, values))}))
        for batch in table.to_batches(LINES_AT_ONCE):
            yield from batch["json"].to_pylist()


def _read(path: Path) -> pa.Table | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        if checksums.matches_beside(path):
            stored = parquet.ParquetFile(file)
            if stored.schema_arrow.metadata[b"code"] == code_digest():
                return stored.read(use_threads=False)
    return None
