"""The interface that a local SQLite file and a fleet's PostgreSQL share, and its local side."""

import asyncio
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pillion.storage.files import StoreError
from pillion.storage.sqlite import Store

Statement = tuple[str, Sequence[object]]


class Database(Protocol):
    """Takes SQL that both SQLite and PostgreSQL understand. A commit is on the disk before it returns."""

    is_shared: bool

    async def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]: ...

    def surely_has_none(self, sql: str, parameters: Sequence[object]) -> bool:
        """Reports whether an indexed query finds no committed row. False if that cannot be told at once."""

    async def execute_all(self, statements: Sequence[Statement]) -> None:
        """Runs statements in one transaction. The caller is inside `excluding_others`."""

    def excluding_others(self, names: Sequence[str]) -> AbstractAsyncContextManager[object]: ...


class _Statement(NamedTuple):
    sql: str
    parameters: Sequence[object]
    rows: asyncio.Future[list[Any]]


class LocalDatabase:
    """Statements that arrive during one commit share the next."""

    is_shared = False

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self._store = Store(path, migrations, "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        self._reader = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=0)
        self._waiting: list[_Statement] = []
        self._committer: asyncio.Task[None] | None = None

    async def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return await self._queue(sql, parameters)

    async def execute_all(self, statements: Sequence[Statement]) -> None:
        await asyncio.gather(*(self._queue(*each) for each in statements))

    def surely_has_none(self, sql: str, parameters: Sequence[object]) -> bool:
        with suppress(sqlite3.Error):  # on the loop, since the thread would make it wait for other calls' commits
            return not self._reader.execute(sql, parameters).fetchall()
        return False

    def _queue(self, sql: str, parameters: Sequence[object]) -> asyncio.Future[list[Any]]:
        rows = asyncio.Future[list[Any]]()
        self._waiting.append(_Statement(sql, parameters, rows))
        self._committer = self._committer or asyncio.create_task(self._commit_all())
        return rows

    def excluding_others(self, names: Sequence[str]) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def close(self) -> None:
        if self._committer:
            await self._committer
        self._reader.close()
        self._store.close()

    async def _commit_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                results = await self._store.run(partial(_run, batch))
            except StoreError as error:
                results = [error] * len(batch)
            for (_, _, rows), result in zip(batch, results, strict=True):
                if rows.cancelled():
                    continue
                if isinstance(result, StoreError):
                    rows.set_exception(result)
                else:
                    rows.set_result(result)
        self._committer = None


def _run(batch: list[_Statement], connection: sqlite3.Connection) -> list[list[Any] | StoreError]:
    results: list[list[Any] | StoreError] = []
    for sql, parameters, _ in batch:
        try:
            results.append(connection.execute(sql, parameters).fetchall())
        except (sqlite3.IntegrityError, ValueError, OverflowError) as error:  # this statement's own fault
            results.append(StoreError(f"a statement failed with {type(error).__name__}"))
    return results
