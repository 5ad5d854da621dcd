"""Puts outputs in a catalogue's folder, and never replaces or removes a file that was edited."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from capera_jax.catalogue.store import Store
from capera_jax.errors import printable
from capera_jax.storage import files

IN_MEMORY = 1 << 20  # A draft of more bytes than this waits in a temporary file.
log = logging.getLogger(__name__)


def publish(catalogue: Store, folder: Path, texts: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Writes the texts, removes our other files, and returns the name that each text got."""
    recorded, names = catalogue.outputs(), {}

    def is_ours(name: str) -> bool:
        found = _digest_of(folder / name)
        return found is None or (name, found) in recorded

    with contextlib.ExitStack() as stack:
        written, outdated = set(), {}
        for name, text in texts.items():
            draft = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder)))
            digest = _write_draft(text, draft)
            for free in _alternatives(name):
                found = _digest_of(folder / free)
                if found in (None, digest) or (free, found) in recorded:
                    break
            names[name] = free
            written.add((free, digest))
            if found != digest:
                outdated[free] = draft
            if free != name:
                message = "%s was edited, so it is kept. Ours is %s."
                log.warning(message, printable(name), printable(free))
        for name in sorted({name for name, _ in recorded} - {*names, *names.values()}):
            if is_ours(name):
                _remove(folder, name)
            else:
                log.warning("%s is out of use, but kept as it was edited.", printable(name))
        catalogue.set_outputs(recorded | written)  # After a kill, a file is ours in either state.
        for name, draft in outdated.items():
            if is_ours(name):  # A person may have saved it while the other drafts were made.
                with files.atomic_write(folder / name) as file:
                    shutil.copyfileobj(draft, file)
    # An edit may be undone, and then the file is ours again.
    edited = names.keys() - names.values()
    catalogue.set_outputs(written | {(name, digest) for name, digest in recorded if name in edited})
    return names


def _write_draft(text: Iterable[str], draft: IO[bytes]) -> str:
    """Writes the text, rewinds the file, and returns its digest."""
    for piece in text:  # A spooled file's `writelines` would hold all of them in memory first.
        draft.write(piece.encode())
    draft.seek(0)
    digest = files.stream_digest(draft)
    draft.seek(0)
    return digest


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
