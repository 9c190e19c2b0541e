"""The fleet's database. It is connected to when first needed, so a sidecar starts and reads while it is down."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import count
from typing import Any

import asyncpg

from pillion.fleet.tables import MIGRATIONS
from pillion.storage.database import Statement
from pillion.storage.files import StoreError

_WITHIN = 3
_SLOW_QUERY = _LONGEST_QUEUE = 30
_STILL_SILENT = 0.25
_NAMES = (
    "tasks idempotency_keys spending records conversations conversation_entries flow_runs rule_versions proposals "
    "rule_sets sidecars"
)
_TABLES = re.compile(rf"\b(FROM|INTO|UPDATE|JOIN) ({_NAMES.replace(' ', '|')})\b")


@lru_cache(maxsize=256)
def _translated(sql: str) -> str:
    numbers, sql = count(1), sql.replace(" LIKE ? ESCAPE", " ILIKE ? ESCAPE")  # SQLite's LIKE ignores letter case
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", _TABLES.sub(r"\1 pillion_\2", sql))


def _locking(names: Sequence[str]) -> str:
    """Opens a transaction with an idle timeout, so that a hung sidecar releases its locks."""
    numbers = (int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) for name in names)
    locks = "".join(f"; SELECT pg_advisory_xact_lock({number})" for number in numbers)
    return f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'{locks}"


class SharedDatabase:
    is_shared = True

    def __init__(self, url: str, max_connections: int) -> None:
        if not url.startswith(("postgresql://", "postgres://")):
            raise StoreError("shared.postgres needs a URL like postgresql://USER:PASSWORD@HOST/DATABASE")
        self.is_down = False
        self._url, self._max_connections = url, max_connections
        self._pool: Any = None
        self._opening = asyncio.Lock()
        self._locked: dict[object, Any] = {}  # each task's connection, while it holds locks
        self._turns = asyncio.Semaphore(max_connections)
        self._is_urgent = ContextVar("is_urgent", default=False)
        self._silent_until = 0.0

    async def ahead_of_calls(self, job: Callable[[], Awaitable[None]]) -> None:
        """Gives the current task priority for connections, so that a flood of calls cannot starve a background job."""
        self._is_urgent.set(True)
        await job()

    async def execute(self, sql: str, parameters: Sequence[object] = (), within: float = _WITHIN) -> list[Any]:
        values = [int(each) if isinstance(each, bool) else each for each in parameters]
        async with self.connection() as connection:
            return list(await connection.fetch(_translated(sql), *values, timeout=within))

    def surely_has_none(self, sql: str, parameters: Sequence[object]) -> bool:
        return False

    async def execute_all(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            await self.execute(*statement)

    async def search(self, sql: str, parameters: Sequence[object]) -> list[dict[str, Any]]:
        return list(map(dict, await self.execute(sql, parameters, _SLOW_QUERY)))

    @asynccontextmanager
    async def excluding_others(self, names: Sequence[str]) -> AsyncIterator[None]:
        """Holds advisory locks for the length of a block.

        One transaction, so that losing the locks loses the changes. A refusal within it undoes nothing.
        """
        async with self.connection() as connection:
            await connection.execute(_locking(names), timeout=_WITHIN)
            self._locked[asyncio.current_task()] = connection
            try:
                yield
            finally:
                del self._locked[asyncio.current_task()]
                await connection.execute("COMMIT", timeout=_WITHIN)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Any]:
        try:
            if connection := self._locked.get(asyncio.current_task()):
                yield connection
                return
            async with self._turn():
                connection = await self._acquire()
                try:
                    yield connection
                except (TimeoutError, asyncio.CancelledError):
                    connection.terminate()  # it would otherwise wait for the server to confirm a cancellation
                    raise
                finally:
                    await self._pool.release(connection, timeout=_WITHIN)
                self.is_down = False
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            self.is_down = True
            raise StoreError(f"shared.postgres: {type(error).__name__}") from None

    async def close(self) -> None:
        if self._pool:
            self._pool.terminate()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Waits for a free connection.

        A queue here is no outage. To give up in it would lose the outcomes of writes that were sent.
        """
        if self._is_urgent.get():
            yield
            return
        async with asyncio.timeout(_LONGEST_QUEUE):
            await self._turns.acquire()
        try:
            yield
        finally:
            self._turns.release()

    async def _acquire(self) -> Any:
        if self.is_down and time.monotonic() < self._silent_until:  # or each in the queue would wait as long again
            raise TimeoutError
        try:
            async with asyncio.timeout(_WITHIN):
                return await (self._pool or await self._open()).acquire()
        except TimeoutError:
            self._silent_until = time.monotonic() + _STILL_SILENT
            raise

    async def _open(self) -> Any:
        async def leave_as_it_is(_: Any) -> None:
            pass

        async with self._opening:
            if not self._pool:
                self.is_down = True
                try:
                    connection = await asyncpg.connect(self._url)
                except ValueError:
                    raise StoreError("shared.postgres: its URL cannot be read") from None
                try:
                    await _migrate(connection)
                finally:
                    connection.terminate()
                sizes = {"min_size": 0, "max_size": self._max_connections, "max_inactive_connection_lifetime": 30}
                self._pool = await asyncpg.create_pool(self._url, reset=leave_as_it_is, **sizes)
        return self._pool


async def _migrate(connection: Any) -> None:
    await connection.execute(_locking(["pillion format"]))
    is_new = not await connection.fetchval("SELECT to_regclass('pillion_format')")
    version = 0 if is_new else await connection.fetchval("SELECT version FROM pillion_format")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"shared.postgres has format {version} and this Pillion reads up to {len(MIGRATIONS)}; upgrade"
        )
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        await connection.execute(f"{script}; UPDATE pillion_format SET version = {number}")
    await connection.execute("COMMIT")
