"""Appends records with group commit: those that arrive in one turn of the loop, or during a commit, share the next.

A commit that needs no disk is made on the loop, since the trip to a thread would take longer than the commit. One that
must reach the disk, or finds the store busy, slow or failing, is made in a thread.

The two connections never write at once: before 3.51.3, SQLite can lose commits if one writes while another checkpoints.
"""

import asyncio
import logging
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from pillion.audit.chain import GENESIS, Checkpoint, CheckpointKind, Link, open_signing_key
from pillion.audit.origin import note_origin
from pillion.audit.record import FILE_NAME, MIGRATIONS, Event, Record
from pillion.storage.files import PinnedFiles, StoreError
from pillion.storage.sqlite import BUSY_SECONDS, WAL_BYTES, Store, as_store_error

_MAX_BATCH = 256
_QUICK_IN_A_ROW = 100  # then the thread has a turn, and moves the WAL into the database if it has grown
_SLOW_SECONDS = 0.02
_SETTINGS = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = 64"
_DURABLE = (Event.INTENT, Event.OPERATOR)  # NORMAL survives a crash of the process; these must survive the machine's
_ROW = f"({','.join('?' * (len(Record._fields) + 2))})"
_ADD_RECORD = f"INSERT INTO records (seq, {', '.join(Record._fields)}, hash) VALUES {_ROW}"
_ADD_CHECKPOINT = "INSERT INTO checkpoints (kind, seq, hash, time, signature) VALUES (?, ?, ?, ?, ?)"
# A removed tail must leave a gap, so the head is the furthest point that any table remembers.
_HEAD = """
    SELECT seq, hash FROM (
        SELECT * FROM (SELECT seq, hash, 2 AS trust FROM records ORDER BY seq DESC LIMIT 1)
        UNION ALL SELECT * FROM (SELECT seq, hash, 1 FROM checkpoints ORDER BY seq DESC LIMIT 1)
        UNION ALL SELECT seq, '', 0 FROM sqlite_sequence WHERE name = 'records'
    ) ORDER BY seq DESC, trust DESC LIMIT 1
"""

logger = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    record: Record
    committed: asyncio.Future[None]


def _is_durable(batch: Sequence[_Waiting]) -> bool:
    return any(waiting.record.event in _DURABLE for waiting in batch)


class AuditLog:
    def __init__(self, data: Path) -> None:
        self.path = data / FILE_NAME
        self.head = GENESIS
        self.failure: str | None = None  # why the last commit failed, until one succeeds
        self.readers: dict[str, Callable[[], int]] = {}  # how far each place that gets a copy has come
        self._key = open_signing_key(data)
        self._store = Store(self.path, MIGRATIONS, f"{_SETTINGS}; PRAGMA wal_autocheckpoint = 2500")
        with as_store_error(self.path):
            self._quick = sqlite3.connect(self.path, timeout=0)
            self._quick.executescript(
                f"{_SETTINGS}; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {WAL_BYTES}"
            )
        self.pinned, self._own_files = PinnedFiles(), PinnedFiles()  # all that the data folder must keep; the log's
        self.pinned.add(*data.glob("keys/data.key"), data / "keys" / "audit.key")
        self.instance_suffix = ""
        self._quick_left = _QUICK_IN_A_ROW
        self._slow_until = 0.0
        self._signed = 0
        self._waiting: list[_Waiting] = []
        self._committer: asyncio.Task[None] | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, data: Path) -> AsyncIterator[Self]:
        log = cls(data)
        with closing(log._store), closing(log._quick):
            await log._find_head()
            [(log._signed,)] = await log.execute("SELECT coalesce(max(seq), 0) FROM checkpoints")
            log._own_files.add(log.path, *data.glob(f"{FILE_NAME}-wal"))
            log.instance_suffix = note_origin(data, log.head.seq)
            yield log
            log._flush()
            while log._committer:
                await log._committer
            with suppress(StoreError):
                await log.checkpoint()
                log._own_files.check()
                note_origin(data, log.head.seq)

    def append(self, record: Record) -> asyncio.Future[None]:
        """Resolves once the record is committed, or raises `StoreError`."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append(_Waiting(record, committed := loop.create_future()))
        return committed

    async def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return await self._store.run(lambda connection: connection.execute(sql, parameters).fetchall())

    async def checkpoint(self) -> None:
        if (head := self.head).seq > self._signed:
            await self.execute(_ADD_CHECKPOINT, Checkpoint.signed(CheckpointKind.HEAD, head, self._key))
            self._signed = head.seq

    async def probe(self) -> None:
        """Finds out whether the store is gone or back, for a sidecar that gets no calls."""
        try:
            self._check_files()
            await self._store.run(self._shrink_the_wal)
        except StoreError as error:
            self.failure = str(error)
            raise
        if self.failure:
            await self.execute(_ADD_CHECKPOINT, Checkpoint.signed(CheckpointKind.HEAD, self.head, self._key))
            self.failure = None

    async def drop_through(self, last: Link) -> None:
        """Removes the oldest records, and signs for where the chain now starts, in one transaction."""

        def drop(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM records WHERE seq <= ?", (last.seq,))
            connection.execute("DELETE FROM checkpoints WHERE seq <= ?", (last.seq,))
            connection.execute(_ADD_CHECKPOINT, Checkpoint.signed(CheckpointKind.DROPPED, last, self._key))

        await self._store.run(drop)

    def _shrink_the_wal(self, connection: sqlite3.Connection) -> None:
        """Empties a WAL that has grown behind a long reader, or stops it before it takes the room needed for that."""
        wal, free = self.path.with_name(f"{FILE_NAME}-wal").stat().st_size, shutil.disk_usage(self.path).free
        if wal > min(WAL_BYTES, free):
            connection.execute("PRAGMA busy_timeout = 0")
            is_blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
            if is_blocked and wal > free:
                raise sqlite3.OperationalError("a long reader keeps its WAL growing, and the disk is nearly full")

    def _check_files(self) -> None:
        self._own_files.check()
        self.pinned.check()

    async def _find_head(self) -> None:
        rows = await self.execute(_HEAD)
        self.head = Link(*rows[0]) if rows else GENESIS

    def _flush(self) -> None:
        if self._committer or not self._waiting:
            return
        is_free = self._quick_left and not (self.failure or self._store.is_busy)
        if is_free and self._slow_until < (started := time.monotonic()) and self._commit_quickly():
            self._quick_left -= 1
            if (ended := time.monotonic()) - started > _SLOW_SECONDS:
                self._slow_until = ended + 10 * (ended - started)
            self._tell(self._waiting)
            self._waiting = []
        else:
            self._committer = asyncio.create_task(self._commit_in_the_thread())

    def _commit_quickly(self) -> bool:
        if len(self._waiting) > _MAX_BATCH or _is_durable(self._waiting):
            return False
        try:
            self._own_files.check()
            head, rows = self._rows(self._waiting)
            with self._quick:
                self._quick.executemany(_ADD_RECORD, rows)
        except Exception:  # the thread tries again, and reports what fails there
            return False
        self.head = head
        return True

    async def _commit_in_the_thread(self) -> None:
        batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
        try:
            await self._commit(batch)
            self.failure = None
        except Exception as error:  # whatever it is, those who wait must be told
            if not self.failure:
                logger.error("audit cannot be written, so calls are refused", extra={"cause": str(error)})
            self.failure = str(error) or type(error).__name__
            batch, self._waiting = batch + self._waiting, []  # they would each wait as long again
        self._tell(batch)
        self._committer, self._quick_left = None, _QUICK_IN_A_ROW
        self._flush()

    async def _commit(self, batch: list[_Waiting]) -> None:
        self._check_files()
        if self.failure:
            await self._find_head()  # a commit that failed may still have been written
        head, rows = self._rows(batch)
        is_durable = _is_durable(batch)

        is_due_a_look = not self._quick_left or self.failure or head.seq // 64 != self.head.seq // 64

        def add(connection: sqlite3.Connection) -> None:
            if is_due_a_look:
                self._shrink_the_wal(connection)
            connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
            more = f",{_ROW}" * (len(rows) - 1)  # one statement, since each would wait for the GIL anew
            connection.execute(_ADD_RECORD + more, [value for row in rows for value in row])

        await self._store.run(add)
        self.head = head

    def _rows(self, batch: list[_Waiting]) -> tuple[Link, list[tuple[object, ...]]]:
        head = self.head
        rows: list[tuple[object, ...]] = []
        for record, _ in batch:
            head = head.followed_by(record)
            rows.append((head.seq, *record, head.hash))
        return head, rows

    def _tell(self, batch: list[_Waiting]) -> None:
        for _, committed in batch:
            if committed.cancelled():
                continue
            if self.failure:
                committed.set_exception(StoreError(self.failure))
            else:
                committed.set_result(None)
