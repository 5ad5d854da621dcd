"""Keeps a second run out of a folder, in such a way that a crashed run blocks nobody."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from capera_jax.errors import InputError
from capera_jax.storage import files

BEAT_SECONDS = 10.0
log = logging.getLogger(__name__)


def lock(folder: Path, flag: str = "--workdir") -> contextlib.AbstractContextManager[None]:
    """Holds a folder for this run. If it is taken, the error suggests changing `flag`."""
    busy = InputError(f"Another run is using {folder}. Wait for it, or choose another {flag}.")
    path = folder / ".lock"
    return _lease(path, busy) if files.in_bucket(folder) else _file_lock(path, busy, flag)


@contextlib.contextmanager
def _file_lock(path: Path, busy: InputError, flag: str) -> Iterator[None]:
    """Takes a lock that the operating system releases, however this process ends."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(path).acquire(timeout=0)
    except filelock.Timeout:
        raise busy from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror}. Choose another {flag}."
        ) from error
    with held:
        yield


@contextlib.contextmanager
def _lease(path: Path, busy: InputError) -> Iterator[None]:
    """Locks a bucket's folder by rewriting a file. A file that stops changing is abandoned."""

    def nobody_rewrites(content: bytes, beats: float) -> bool:
        time.sleep(beats * BEAT_SECONDS)
        return read() in (content, None)

    def read() -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    if found := read():
        log.info("Watching whether another run still uses %s.", path.parent)
        if not nobody_rewrites(found, beats=3):
            raise busy
    name, done = uuid.uuid4().hex.encode(), threading.Event()
    files.write_bytes(path, name)
    if not nobody_rewrites(name, beats=0.2):  # Of two runs that start together, the later wins.
        raise busy

    def beat() -> None:
        count = 0
        while not done.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):  # The next beat may get through.
                files.write_bytes(path, b"%s %d" % (name, count))
            count += 1

    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        done.set()
        heartbeat.join()
        if (read() or b"").startswith(name):
            path.unlink(missing_ok=True)
