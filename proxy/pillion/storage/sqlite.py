"""Opens a SQLite store at its newest format. `PRAGMA user_version` counts the migrations that it has had."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import aiosqlite

from pillion.storage.files import StoreError

_BUSY_SECONDS = 2


@contextmanager
def as_store_error(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"{path.name}: {error}") from None


async def open_store(path: Path, migrations: Sequence[str]) -> aiosqlite.Connection:
    """In autocommit mode: each statement is one commit, and one trip to the connection's thread."""
    path.touch(mode=0o600)
    with as_store_error(path):
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as setup:
            version = _version(setup, path, len(migrations))
            setup.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(migrations[version:], version + 1):
                setup.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
        return await aiosqlite.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)


@contextmanager
def reading(path: Path, newest_version: int) -> Iterator[sqlite3.Connection]:
    """One consistent view of a store, whether or not a sidecar is writing to it."""
    if not path.exists():
        raise StoreError(f"{path} does not exist; no sidecar has run with this config yet")
    with as_store_error(path), closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")  # damage must not stop a verification
        connection.execute("BEGIN")
        _version(connection, path, newest_version)
        yield connection


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise StoreError(f"{path} has format {version} and this Pillion reads up to {newest}; upgrade Pillion")
    return version
