"""Opens a catalogue of any released format."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from capera_jax.catalogue import database, migration
from capera_jax.catalogue.store import Store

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


@contextlib.contextmanager
def for_reading(folder: Path) -> Iterator[Store]:
    """Opens a catalogue without changing it. An older format is migrated in a temporary copy."""
    database.check_exists(folder)
    with database.opened(folder / database.NAME) as connection:
        if database.format_of(connection) == database.FORMAT:
            yield Store(connection)
            return
        log.info("To open this catalogue faster, update it: capera index --output=%s", folder)
        with contextlib.closing(database.connect("")) as temporary:
            connection.backup(temporary)
            if database.format_of(temporary) < database.FORMAT:  # A run may just have done it.
                migration.migrate(temporary, folder, is_copy=True)
            yield Store(temporary)
