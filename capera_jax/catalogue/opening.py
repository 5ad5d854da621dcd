"""Opens a catalogue of any released format."""

import contextlib
import logging
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from capera_jax.catalogue import database, migration
from capera_jax.catalogue.store import Store
from capera_jax.storage import files

log = logging.getLogger(__name__)


@contextlib.contextmanager
def for_writing(folder: Path) -> Iterator[Store]:
    """Opens a folder's catalogue, after creating it or migrating it if that is needed."""
    path = folder / database.NAME
    if not path.exists():
        database.create(path.resolve())
    with database.opened(path) as connection:
        if database.format_of(connection) < database.FORMAT:
            migration.migrate(connection, folder)
        yield Store(connection)


def for_reading(folder: Path) -> contextlib.AbstractContextManager[Store]:
    """Opens a catalogue once, without changing it."""
    return Reader(folder).reading()


class Reader:
    """Opens a catalogue again and again, from any thread, without changing it.

    An older format is migrated in a temporary copy, which is kept until the file changes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / database.NAME
        self._copies: dict[str, sqlite3.Connection] = {}  # The key is the stamp of the file.
        self._copy_in_use = threading.RLock()
        weakref.finalize(self, _close_all, self._copies)

    def is_outdated(self) -> bool:
        """Returns whether the catalogue must be migrated before it can be written to."""
        database.check_exists(self._folder)
        with database.opened(self._path) as connection:
            return database.format_of(connection) < database.FORMAT

    @contextlib.contextmanager
    def reading(self) -> Iterator[Store]:
        """Gives the catalogue as it is now."""
        database.check_exists(self._folder)
        with database.opened(self._path) as connection:
            if database.format_of(connection) == database.FORMAT:
                yield Store(connection)
                return
            with self._copy_in_use:
                yield Store(self._migrated_copy(connection))

    def _migrated_copy(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        stamp = files.file_stamp(self._path.stat())
        if stamp not in self._copies:
            message = "To open this catalogue faster, update it: capera index --output=%s"
            log.info(message, self._folder)
            _close_all(self._copies)
            copy = database.connect("", is_shared=True)
            connection.backup(copy)
            if database.format_of(copy) < database.FORMAT:  # A run may just have done it.
                migration.migrate(copy, self._folder, is_copy=True)
            self._copies[stamp] = copy
        return self._copies[stamp]


def _close_all(connections: dict[str, sqlite3.Connection]) -> None:
    while connections:
        connections.popitem()[1].close()
