"""A SQLite store, opened at its newest format. `PRAGMA user_version` counts the migrations that it has had."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pillion.storage.files import StoreError

WAL_BYTES = 16 * 1024**2  # what a WAL shrinks back to
BUSY_SECONDS = 2
_PREPARED = 8  # each size of batch is a statement of its own, and a large one

T = TypeVar("T")


@contextmanager
def as_store_error(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"{path.name}: {error}") from None


class Store:
    """A connection with a thread of its own, which does one piece of work at a time, each as one transaction."""

    def __init__(self, path: Path, migrations: Sequence[str], settings: str) -> None:
        path.touch(mode=0o600)
        self.path = path
        self._unfinished: set[Future[Any]] = set()
        self._thread = ThreadPoolExecutor(1, path.name)
        with as_store_error(path):
            connection = sqlite3.connect(
                path,
                timeout=BUSY_SECONDS,
                isolation_level="IMMEDIATE",
                check_same_thread=False,
                cached_statements=_PREPARED,
            )
            connection.row_factory = sqlite3.Row
            version = _version(connection, path, len(migrations))
            connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {WAL_BYTES}; {settings}")
            for number, script in enumerate(migrations[version:], version + 1):
                connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
        self._connection = connection

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Raises nothing but `StoreError`. Work that has begun goes on if its caller is cancelled."""
        self._unfinished.add(result := self._thread.submit(self._transaction, work))
        result.add_done_callback(self._unfinished.discard)
        return await asyncio.wrap_future(result)

    def _transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._connection:
                return work(self._connection)
        except Exception as error:  # such as MemoryError, which is sqlite3's word for SQLITE_NOMEM
            cause = error if isinstance(error, sqlite3.Error) else type(error).__name__  # others may quote a value
            raise StoreError(f"{self.path.name}: {cause}") from None

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()


@contextmanager
def reading(path: Path, newest_version: int) -> Iterator[sqlite3.Connection]:
    """Opens one consistent view of a store, whether or not a sidecar is writing to it."""
    if not path.exists():
        raise StoreError(f"{path} does not exist; no sidecar has run with this config yet")
    with as_store_error(path), _readable(path) as uri, closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")  # damage must not stop a verification
        connection.execute("BEGIN")
        _version(connection, path, newest_version)
        yield connection


@contextmanager
def _readable(path: Path) -> Iterator[str]:
    """Yields a URI for reading a store. In a read-only copy, SQLite cannot make the index that a WAL needs."""
    wal, index = (path.with_name(f"{path.name}-{each}") for each in ("wal", "shm"))
    if index.exists() or os.access(path.parent, os.W_OK, effective_ids=True):
        yield f"{path.absolute().as_uri()}?mode=ro"
    elif not wal.exists():
        yield f"{path.absolute().as_uri()}?immutable=1"
    else:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(wal, Path(folder, wal.name))
            yield f"{shutil.copyfile(path, Path(folder, path.name)).as_uri()}?mode=ro"


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise StoreError(f"{path} has format {version} and this Pillion reads up to {newest}; upgrade Pillion")
    return version
