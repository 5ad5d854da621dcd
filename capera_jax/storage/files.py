"""Digests, and writes that never leave half a file, on a disk or in a bucket.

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

MIRROR = "~/.cache/capera_jax/mirror"  # Where this host keeps its copies of a bucket's files.


def location(name: str | Path) -> Path:
    """An absolute path, or a bucket's URL that behaves as one."""
    if "://" not in str(name):
        return Path(name).expanduser().absolute()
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
    return str(path).startswith("gs://")


def digest(value: Any) -> str:
    """A short, stable name for anything that JSON can hold, with a dataclass as an object."""
    return bytes_digest(json.dumps(value, sort_keys=True, default=vars).encode())


def bytes_digest(content: bytes | memoryview) -> str:
    """As `file_digest` gives for a file that holds it."""
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A short, stable name for a file's content."""
    with path.open("rb") as file:
        return stream_digest(file)


def stream_digest(file: Any) -> str:
    """Returns what `file_digest` gives, for a binary file that is open and at its start."""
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
            error.filename = str(path)  # The one that the user knows.
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def partials(folder: Path, deep: bool = False) -> list[Path]:
    """What `atomic_write` is writing there, or was when its process was killed."""
    return list((folder.rglob if deep else folder.glob)(f".{'[0-9a-f]' * 32}.partial"))


def _sync(file: IO[bytes]) -> None:
    """Some disks say only now that they are full."""
    file.flush()
    os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Files that belong together. All are written, and only then moved into place, in order."""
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


def is_foreign(path: Path, *signs: str) -> bool:
    """Whether something is in the way that has none of the texts by which we know our own."""
    content = path.read_bytes() if path.is_file() else b""
    return path.exists() and not any(sign.encode() in content for sign in signs)


def as_json(value: Any) -> bytes:
    """A path's bytes that are not UTF-8 become escapes, which read back as they were."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, as_json(value))


def write_json_list(path: Path, members: Iterable[str]) -> None:
    """The members are JSON already. Each gets a line, and they are not all held."""
    with atomic_write(path) as file:
        file.write(b"[")
        for number, member in enumerate(members):
            file.write(f"{',' if number else ''}\n{member}".encode())
        file.write(b"\n]\n")


def names(folder: Path) -> set[str]:
    """What a folder holds, if it exists. In a bucket, one listing is far cheaper than many asks."""
    return {path.name for path in folder.iterdir()} if folder.is_dir() else set()


def copy(source: Path, target: Path, last: str = "") -> None:
    """Copies a file or a folder. The file named `last` then marks the copy as complete."""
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
    """The place on this host's disk that stands for `path`: itself, unless it is in a bucket."""
    return Path(MIRROR).expanduser() / str(path).removeprefix("gs://") if in_bucket(path) else path


def discard(path: Path) -> None:
    """Removes a cache's file, and this host's copy of it, as far as we may."""
    for copy in (local(path), path):
        with contextlib.suppress(OSError):
            copy.unlink()


def fetch(path: Path) -> Path:
    """A file that never changes, on this host's disk."""
    if in_bucket(path) and not local(path).exists():
        copy(path, local(path))
    return local(path)
