"""Computes digests, and writes files whole or not at all, on a disk or in a bucket.

A bucket can neither append nor rename, but an object appears in it whole or not at all.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from capera_jax.errors import InputError

MIRROR = "~/.cache/capera_jax/mirror"  # This host keeps its copies of buckets' files here.


def expanded(name: str | os.PathLike[str]) -> Path:
    """Expands a leading ~. Unlike `Path.expanduser`, it accepts a name such as ~flight.mp4."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def location(name: str | Path) -> Path:
    """Returns an absolute path, or for a gs:// address an object that behaves as one."""
    if "://" not in str(name):
        return expanded(name).absolute()
    if not str(name).startswith("gs://"):
        raise InputError(f"Cannot use {name}: give a folder, or a bucket's gs:// address.")
    from etils import epath

    _use_gcsfs()
    path: Any = epath.Path(name)
    return path


@functools.cache
def _use_gcsfs() -> None:
    """Makes etils, and so Orbax and JAX too, reach buckets through gcsfs."""
    import fsspec
    from etils.epath import backend, gpath

    os.environ["EPATH_USE_TF"] = "0"  # Or it takes TensorFlow wherever that is installed.
    # Other hosts write too, and by default a listing is kept for ever.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    # etils reads both settings once, which may have been before we were imported.
    gpath._is_tf_installed.cache_clear()
    backend.fsspec_backend._get_filesystem.cache_clear()


def in_bucket(path: Path) -> bool:
    """Returns whether a path is in a Google Cloud Storage bucket."""
    return str(path).startswith("gs://")


def digest(value: Any) -> str:
    """Returns a short, stable hash of a dataclass or of anything that JSON can hold."""
    return bytes_digest(json.dumps(value, sort_keys=True, default=vars).encode())


def bytes_digest(content: bytes | memoryview) -> str:
    """Returns what `file_digest` gives for a file with this content."""
    return hashlib.sha256(content).hexdigest()[:16]


def file_stamp(status: os.stat_result) -> str:
    """Returns a text that changes when the file does."""
    # The change time also shows a mended permission, and an edit that kept the file's date.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def file_digest(path: Path) -> str:
    """Returns the first 16 hexadecimal digits of the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def first_unused(candidates: Iterable[Path]) -> Path:
    """Returns the first of these paths at which there is nothing yet."""
    return next(path for path in candidates if not path.exists())


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Replaces `path` in one step: a reader sees the old content or the new."""
    if in_bucket(path):
        upload = path.open("wb")
        try:
            yield upload
        except BaseException:
            upload.discard()  # type: ignore[attr-defined]
            upload.closed = True  # type: ignore[misc]  # Or closing would publish the part.
            raise
        upload.close()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            _sync(file)
        with contextlib.suppress(OSError):  # It may be new, or on a disk that has no modes.
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)  # The user knows nothing of the temporary name.
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def partials(folder: Path, deep: bool = False) -> list[Path]:
    """Returns the temporary files of `atomic_write` in a folder, which a kill leaves behind."""
    return list((folder.rglob if deep else folder.glob)(f".{'[0-9a-f]' * 32}.partial"))


def _sync(file: IO[bytes]) -> None:
    """Forces a file onto the disk. Some disks report only then that they are full."""
    file.flush()
    os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a file whole or not at all."""
    with atomic_write(path) as file:
        file.write(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Writes all the files first, and only then moves them into place, in the given order."""
    new = [path for path in contents if not path.exists()]
    try:
        with contextlib.ExitStack() as stack:
            for path in reversed(list(contents)):
                file = stack.enter_context(atomic_write(path))
                file.write(contents[path])
                if not in_bucket(path):
                    _sync(file)
    except BaseException:
        for path in filter(lambda path: path.exists(), new):
            path.unlink()
        raise


def is_foreign(path: Path, *markers: str) -> bool:
    """Returns whether the path exists and holds none of the texts that mark a file as ours."""
    content = path.read_bytes() if path.is_file() else b""
    return path.exists() and not any(marker.encode() in content for marker in markers)


def as_json(value: Any) -> bytes:
    """Returns indented JSON. Bytes of a path that are not UTF-8 are escaped, and so survive."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    """Writes a JSON file whole or not at all."""
    write_bytes(path, as_json(value))


def names(folder: Path) -> set[str]:
    """Returns the names in a folder, if it exists. In a bucket this beats testing each name."""
    return {path.name for path in folder.iterdir()} if folder.is_dir() else set()


def copy(source: Path, target: Path, last: str = "") -> None:
    """Copies a file or a folder. The file named `last` goes last, to mark a complete copy."""
    if source.is_dir():
        for name in sorted(names(source), key=lambda name: name == last):
            copy(source / name, target / name)
    else:
        with source.open("rb") as old, atomic_write(target) as new:
            shutil.copyfileobj(old, new, 8 << 20)


def move(source: Path, target: Path) -> None:
    """Moves a folder."""
    if in_bucket(source):
        copy(source, target)
        source.rmtree()  # type: ignore[attr-defined]
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


def local(path: Path) -> Path:
    """Returns where this host mirrors a bucket's file. Any other path is returned as it is."""
    return expanded(MIRROR) / str(path).removeprefix("gs://") if in_bucket(path) else path


def discard(path: Path) -> None:
    """Removes a cache's file, and this host's copy of it, where that is permitted."""
    for copy in (local(path), path):
        with contextlib.suppress(OSError):
            copy.unlink()


def fetch(path: Path) -> Path:
    """Returns a local path for a file that never changes, and downloads it the first time."""
    if in_bucket(path) and not local(path).exists():
        copy(path, local(path))
    return local(path)
