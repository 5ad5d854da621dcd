"""Puts outputs in a catalogue's folder, and never replaces or removes a file that was edited."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capera_jax.catalogue.drafts import Drafts
from capera_jax.catalogue.store import Store
from capera_jax.errors import printable
from capera_jax.storage import files

log = logging.getLogger(__name__)


class OutputFiles:
    """The outputs in a folder. Each is given by its name, and the digest of what it should hold."""

    def __init__(self, catalogue: Store, folder: Path) -> None:
        self._catalogue, self._folder, self._recorded = catalogue, folder, catalogue.outputs()
        self._found = functools.cache(lambda name: _digest_of(folder / name))

    def are_written(self, digests: Mapping[str, str]) -> bool:
        """Returns whether the outputs are all there, so that `publish` needs no drafts."""
        with ThreadPoolExecutor() as threads:  # A large catalogue's outputs take a gigabyte.
            list(threads.map(self._found, digests))
        return all(itertools.starmap(self.is_written, digests.items()))

    def is_written(self, name: str, digest: str) -> bool:
        """Returns whether an output is there, under its name or beside a person's file."""
        return self._found(self._free_name(name, digest)) == digest

    def publish(self, digests: Mapping[str, str], drafts: Drafts | None = None) -> dict[str, str]:
        """Writes the outputs that differ, removes our others, and returns the name of each."""
        recorded = self._recorded
        names = {name: self._free_name(name, digest) for name, digest in digests.items()}
        edited = {name for name, free in names.items() if free != name}
        for name in sorted(edited):
            message = "%s was edited, so it is kept. Ours is %s."
            log.warning(message, printable(name), printable(names[name]))
        written = {(free, digests[name]) for name, free in names.items()}
        self._catalogue.set_outputs(recorded | written)  # After a kill, either state is ours.
        for name, free in names.items():
            if drafts and self._found(free) != digests[name] and self._is_ours(free):
                with files.atomic_write(self._folder / free) as file:
                    drafts.copy(name, file)
        # Only now has the page ceased to need its earlier side files.
        for name in sorted({name for name, _ in recorded} - {*names, *names.values()}):
            if self._is_ours(name):
                _remove(self._folder, name)
            else:
                log.warning("%s is out of use, but kept as it was edited.", printable(name))
        # An edit may be undone, and then the file is ours again.
        self._catalogue.set_outputs(written | {pair for pair in recorded if pair[0] in edited})
        return names

    def _free_name(self, name: str, digest: str) -> str:
        """Returns the first name for an output at which there is no file of a person's."""
        return next(
            free
            for free in _alternatives(name)
            if self._found(free) in (None, digest) or (free, self._found(free)) in self._recorded
        )

    def _is_ours(self, name: str) -> bool:
        """It reads the file again, since a person may have saved it a moment ago."""
        found = _digest_of(self._folder / name)
        return found is None or (name, found) in self._recorded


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
