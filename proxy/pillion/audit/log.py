"""Appends records with group commit: those that arrive while one commit runs share the next."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiosqlite
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pillion.audit.chain import GENESIS, Checkpoint, Link, Vouches, open_signing_key
from pillion.audit.record import FILE_NAME, MIGRATIONS, Event, Record
from pillion.storage.files import StoreError
from pillion.storage.sqlite import as_store_error, open_store

_MAX_BATCH = 256
_ROW = "(" + ",".join("?" * (len(Record._fields) + 2)) + ")"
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


class AuditLog:
    def __init__(self, path: Path, connection: aiosqlite.Connection, key: Ed25519PrivateKey) -> None:
        self.path = path
        self.head = GENESIS
        self.failure: str | None = None  # why the last commit failed, until one succeeds
        self.readers: dict[str, Callable[[], int]] = {}  # how far each place that gets a copy has come
        self._connection = connection
        self._key = key
        self._signed = 0
        self._waiting: list[_Waiting] = []
        self._committer: asyncio.Task[None] | None = None
        self._exclusive = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, data: Path) -> AsyncIterator[Self]:
        key = open_signing_key(data)
        log = cls(data / FILE_NAME, await open_store(data / FILE_NAME, MIGRATIONS), key)
        try:
            await log.execute("PRAGMA synchronous = NORMAL")
            await log._find_head()
            [(log._signed,)] = await log.execute("SELECT coalesce(max(seq), 0) FROM checkpoints")
            yield log
            if log._committer:
                await log._committer
            with suppress(StoreError):
                await log.checkpoint()
        finally:
            await log._connection.close()

    def append(self, record: Record) -> asyncio.Future[None]:
        """Resolves once the record is committed, or raises `StoreError`."""
        loop = asyncio.get_running_loop()
        self._waiting.append(_Waiting(record, committed := loop.create_future()))
        self._committer = self._committer or loop.create_task(self._commit_all())
        return committed

    async def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        async with self._exclusive:
            with as_store_error(self.path):
                return list(await self._connection.execute_fetchall(sql, parameters))

    async def checkpoint(self) -> None:
        if (head := self.head).seq > self._signed:
            await self.execute(_ADD_CHECKPOINT, Checkpoint.signed(Vouches.HEAD, head, self._key))
            self._signed = head.seq

    async def probe(self) -> None:
        """Finds out whether a failed store is back, for a sidecar that gets no calls while it is not ready."""
        if self.failure:
            await self.execute(_ADD_CHECKPOINT, Checkpoint.signed(Vouches.HEAD, self.head, self._key))
            self.failure = None

    async def drop_through(self, last: Link) -> None:
        """Removes the oldest records, and signs for where the chain now starts, in one transaction."""
        async with self._exclusive:
            with as_store_error(self.path):
                try:
                    await self._connection.execute("BEGIN IMMEDIATE")
                    await self._connection.execute("DELETE FROM records WHERE seq <= ?", (last.seq,))
                    await self._connection.execute("DELETE FROM checkpoints WHERE seq <= ?", (last.seq,))
                    await self._connection.execute(_ADD_CHECKPOINT, Checkpoint.signed(Vouches.DROPPED, last, self._key))
                    await self._connection.commit()
                finally:
                    await self._connection.rollback()

    async def _find_head(self) -> None:
        rows = await self.execute(_HEAD)
        self.head = Link(*rows[0]) if rows else GENESIS

    async def _commit_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
            try:
                await self._commit([waiting.record for waiting in batch])
                self.failure = None
            except (StoreError, sqlite3.Error, ValueError) as error:
                if not self.failure:
                    logger.error("audit cannot be written, so calls are refused", extra={"cause": str(error)})
                self.failure = str(error)
                batch, self._waiting = batch + self._waiting, []  # they would each wait as long again
            for _, committed in batch:
                if not committed.done():
                    committed.set_exception(StoreError(self.failure)) if self.failure else committed.set_result(None)
        self._committer = None

    async def _commit(self, records: list[Record]) -> None:
        if self.failure:
            await self._find_head()  # a commit that failed may still have been written
        head, rows = self.head, []
        for record in records:
            head = head.followed_by(record)
            rows.append((head.seq, *record, head.hash))
        # NORMAL survives a crash of the process. An intent must survive one of the machine too.
        to_disk = any(record.event in (Event.INTENT, Event.OPERATOR) for record in records)
        if to_disk:
            await self.execute("PRAGMA synchronous = FULL")
        await self.execute(f"INSERT INTO records VALUES {','.join([_ROW] * len(rows))}", [*chain.from_iterable(rows)])
        self.head = head
        if to_disk:
            await self.execute("PRAGMA synchronous = NORMAL")
