"""The cache, which keeps the results of slow work. Every entry follows the same rules.

- Its key is a digest of the format, of the code that makes it, and of all else that affects it.
- It lies in shards (see `shards`), which are written whole and are checked when they are read.
- If it is absent or damaged, it is made again.
- The cache may be a folder or a bucket, and it serves what it holds even if it is read-only.
"""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from capera_jax.errors import DamagedCache
from capera_jax.storage import files, shards
from capera_jax.storage.code_version import code_version

FORMAT = 2
NamedArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Cache:
    """The entries under one `cache_dir`.

    The code of a result is the function or method in which its `make` is written, and all that
    this names. So write `make` in a small function, and annotate the objects that it works with.
    """

    cache_dir: Path
    scope: tuple[Any, ...] = ()  # It is a part of every key.

    def scoped(self, *affects: Any) -> Self:
        """Returns the cache for results that all depend on `affects`, such as a data set."""
        return replace(self, scope=(*self.scope, *affects))

    def arrays(self, name: str, make: Callable[[], NamedArrays], *affects: Any) -> NamedArrays:
        """Returns what `make` returns, and calls it only if the result is not stored."""
        return self._derived(name, make, self._key([make], affects))

    def value(self, name: str, make: Callable[[], Any], *affects: Any) -> Any:
        """Does what `arrays` does, for anything that JSON can hold."""

        def encode() -> NamedArrays:
            return {"json": np.frombuffer(json.dumps(make()).encode(), np.uint8)}

        return json.loads(self._derived(name, encode, self._key([make], affects))["json"].tobytes())

    def mapped(
        self, name: str, make: Callable[[], NamedArrays], code: Sequence[Any], *affects: Any
    ) -> NamedArrays:
        """Does what `arrays` does for large arrays, which are mapped into memory and not read.

        A bucket's entries stay on this host, and an entry replaces those that other code made from
        the same inputs. `code` is as for `folder`.
        """
        folder, inputs = files.local(self.cache_dir / name), files.digest([self.scope, affects])
        path = folder / f"{inputs}-{self._key([make, *code], ())}{shards.SUFFIX}"
        with contextlib.suppress(OSError):
            for earlier in set(folder.glob(f"{inputs}-*")) - {path}:
                files.discard(earlier)
        return _stored_or_made(path, shards.map_shard, make)

    def folder(self, name: str, code: Sequence[Any], *affects: Any) -> Path:
        """Returns the folder of shards for an entry that grows, such as a backbone's features.

        `code` holds what computes the entry's arrays, in the forms that `code_version` takes.
        """
        return self.cache_dir / name / self._key(code, affects)

    def _key(self, code: Sequence[Any], affects: Sequence[Any]) -> str:
        return f"v{FORMAT}-{files.digest([code_version(*code), self.scope, affects])}"

    def _derived(self, name: str, make: Callable[[], NamedArrays], key: str) -> NamedArrays:
        path = self.cache_dir / "derived" / f"{name}-{key}{shards.SUFFIX}"
        return _stored_or_made(path, shards.read_shard, make)


def _stored_or_made(
    path: Path, read: Callable[[Path], NamedArrays], make: Callable[[], NamedArrays]
) -> NamedArrays:
    with contextlib.suppress(OSError, DamagedCache):
        return read(path)
    arrays = make()
    with contextlib.suppress(OSError):  # The cache may be read-only.
        shards.write_shard(path, arrays)
    return arrays
