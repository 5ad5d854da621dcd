"""Opens catalogue.sqlite, after checking that it is ours and whole."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from capera_jax.errors import CaperaError, InputError, refuse_if
from capera_jax.storage import files

NAME = "catalogue.sqlite"
FORMAT = 3
APPLICATION_ID = int.from_bytes(b"CERA")  # It marks the file as ours, in SQLite's header.
BUSY_TIMEOUT = 120.0  # A search and a run wait this many seconds for each other's transactions.


def check_exists(folder: Path) -> None:
    """Refuses a folder that holds no catalogue."""
    refuse_if(
        not (folder / NAME).is_file(),
        f"{folder} holds no catalogue. Make one with: capera index FOOTAGE --output={folder}",
    )


def schema() -> str:
    """Returns the statements that make an empty catalogue of today's format."""
    tables = Path(__file__).with_name("schema.sql").read_text("utf-8")
    return f"PRAGMA application_id = {APPLICATION_ID}; {tables} {derived_schema()}"


def derived_schema() -> str:
    """Returns the statements that make the tables of the search index, and state the format."""
    tables = Path(__file__).with_name("search_index.sql").read_text("utf-8")
    return f"{tables} PRAGMA user_version = {FORMAT};"


def create(path: Path) -> None:
    """Writes an empty catalogue in one step, so that an empty file is always a damaged one."""
    with contextlib.closing(connect(":memory:")) as database:
        database.executescript(schema())
        files.write_bytes(path, database.serialize())


def connect(path: Path | str, is_shared: bool = False) -> sqlite3.Connection:
    """Connects to a database, with foreign keys enforced and no implicit transactions.

    A connection that `is_shared` may pass from thread to thread.
    """
    database = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=not is_shared
    )
    database.execute("PRAGMA foreign_keys = ON")
    return database


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens and checks a catalogue, and turns SQLite's errors into ours.

    Even a search opens it for writing if it may, to roll back what a killed run left.
    """
    try:
        with contextlib.closing(connect(path)) as database:
            with transaction(database):  # No other run may be writing while it is measured.
                _check(database, path)
            yield database
    except sqlite3.DatabaseError as error:
        raise _explained(error, path) from error


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, writes: bool = False) -> Iterator[None]:
    """Commits a block's changes together or not at all. A nested block joins the outer one.

    One that `writes` waits for other writers first. Once it had read, SQLite would fail instead.
    """
    if database.in_transaction:
        yield
    else:
        database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        with database:
            yield


def format_of(database: sqlite3.Connection) -> int:
    """Returns the number of the format in which a catalogue is stored."""
    return database.execute("PRAGMA user_version").fetchone()[0]


def _check(database: sqlite3.Connection, path: Path) -> None:
    query = (
        "SELECT application_id, page_count * page_size "
        "FROM pragma_application_id, pragma_page_count, pragma_page_size"
    )
    application, stated_size = database.execute(query).fetchone()
    # SQLite takes an empty file for a new one, and fills a last page that is cut short with zeros.
    if not 0 < stated_size <= path.stat().st_size:
        raise _damaged(path)
    is_foreign, is_newer = application != APPLICATION_ID, format_of(database) > FORMAT
    refuse_if(is_foreign, f"{path} is not a catalogue of ours. Use another folder.")
    refuse_if(is_newer, f"{path} was written by a newer capera_jax. Upgrade it.")


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is no catalogue. Restore it from a copy, or index the footage "
        "into a new folder."
    )


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The upper bits only refine it.
    if kind == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    if kind in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return _damaged(path)
    user_can_mend = kind in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
    return (InputError if user_can_mend else CaperaError)(f"Cannot use {path}: {error}.")
