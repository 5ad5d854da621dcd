"""Puts outputs in a catalogue's folder, and never replaces or removes a file that was edited."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from capera_jax.catalogue.store import Store
from capera_jax.errors import printable
from capera_jax.storage import files

IN_MEMORY = 1 << 20  # Bytes. A longer draft waits in a temporary file.
log = logging.getLogger(__name__)


class _Draft(NamedTuple):
    content: IO[bytes]
    digest: str


def publish(catalogue: Store, folder: Path, texts: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Writes the texts, removes our other files, and returns the name that each text got."""
    recorded, names = catalogue.outputs(), {}

    def is_ours(name: str, digest: str | None = None) -> bool:
        found = _digest_of(folder / name)
        return found is None or found == digest or (name, found) in recorded

    with contextlib.ExitStack() as stack:
        drafts = {}
        for name, text in texts.items():
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder)))
            draft = _draft(text, spool)
            free = next(other for other in _alternatives(name) if is_ours(other, draft.digest))
            names[name], drafts[free] = free, draft
            if free != name:
                log.warning(
                    "%s was edited, so it is kept. Ours is %s.", *map(printable, (name, free))
                )
        for name in sorted({name for name, _ in recorded} - drafts.keys() - texts.keys()):
            if is_ours(name):
                _remove(folder, name)
            else:
                log.warning("%s is out of use, but kept as it was edited.", printable(name))
        written = {(name, draft.digest) for name, draft in drafts.items()}
        catalogue.set_outputs(recorded | written)  # After a kill, a file is ours in either state.
        for name, draft in drafts.items():
            # A person may have saved it while the other drafts were made.
            if _digest_of(folder / name) != draft.digest and is_ours(name):
                with files.atomic_write(folder / name) as file:
                    shutil.copyfileobj(draft.content, file)
    # An edit may be undone, and then the file is ours again.
    edited = texts.keys() - drafts.keys()
    catalogue.set_outputs(written | {(name, digest) for name, digest in recorded if name in edited})
    return names


def _draft(text: Iterable[str], content: IO[bytes]) -> _Draft:
    for piece in text:  # A spooled file's `writelines` would hold all of them in memory first.
        content.write(piece.encode())
    content.seek(0)
    digest = files.stream_digest(content)
    content.seek(0)
    return _Draft(content, digest)


def _digest_of(path: Path) -> str | None:
    """Returns None where there is nothing. A link or a folder gets a digest that is never ours."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return ""
    return files.file_digest(path) if path.exists() else None


def _alternatives(name: str) -> Iterable[str]:
    """Yields captions.csv, captions.new.csv, captions.new2.csv and so on."""
    yield name
    stem, _, suffix = name.rpartition(".")
    for number in itertools.chain([""], itertools.count(2)):
        yield f"{stem}.new{number}.{suffix}"


def _remove(folder: Path, name: str) -> None:
    """Removes a file, and the folders above it as far as they are then empty."""
    (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()
