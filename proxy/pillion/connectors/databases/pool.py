"""Connections to a database server. One that has died while idle is found out before a statement is sent on it."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from pillion.connectors.connector import Unavailable
from pillion.connectors.databases.database import Database, Job, Rejected
from pillion.connectors.kinds import ConnectorContext
from pillion.policy.connectors import ServerConfig


class PooledDatabase(Database):
    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        self.url = context.secret(config, "url")
        self.context = context
        self._min_idle = config.pool.min_idle
        self._idle: list[Any] = []
        self._in_use = 0
        self._places = asyncio.Semaphore(config.pool.max_size)

    @abstractmethod
    async def connect(self) -> Any: ...

    @abstractmethod
    def drop(self, connection: Any) -> None: ...

    @abstractmethod
    async def say(self, connection: Any, sql: str) -> None: ...

    @abstractmethod
    async def begin(self, connection: Any, job: Job) -> None: ...

    @abstractmethod
    async def execute(self, connection: Any, job: Job) -> bool:
        """Whether the connection can be used again."""

    async def run(self, job: Job) -> None:
        within = job.invocation.timeouts.connect
        async with self._connection(lambda connection: self.begin(connection, job), within) as connection:
            try:
                if not await self.execute(connection, job):
                    return
            except Rejected:
                await self._end(connection, "ROLLBACK")
                raise
            await self._end(connection, "COMMIT" if job.invocation.is_write else "ROLLBACK")

    async def health(self) -> None:
        if self._places.locked():
            return
        async with self._connection(lambda connection: self.say(connection, "SELECT 1"), 3) as connection:
            self._idle.append(connection)
        while len(self._idle) + self._in_use < self._min_idle:
            self._idle.append(await self.fresh(3))

    async def close(self) -> None:
        self._min_idle = 0
        self._drop_idle()

    async def fresh(self, within: float) -> Any:
        try:
            async with asyncio.timeout(within):
                return await self.connect()
        except Exception as error:
            raise Unavailable(f"connecting failed with {type(error).__name__}") from None

    async def _end(self, connection: Any, how: str) -> None:
        await self.say(connection, how)
        self._idle.append(connection)

    @asynccontextmanager
    async def _connection(self, probe: Callable[[Any], Awaitable[None]], within: float) -> AsyncIterator[Any]:
        """Yields a connection, which is closed afterwards unless it has been returned to the pool."""
        async with self._places:
            connection = None
            self._in_use += 1
            try:
                connection = self._idle.pop() if self._idle else None
                if connection and not await _passes(probe(connection), within):  # the server has restarted
                    self._idle.append(connection)
                    self._drop_idle()
                    connection = None
                if not connection and not await _passes(probe(connection := await self.fresh(within)), within):
                    raise Unavailable("it took a connection, and then failed")
                yield connection
            finally:
                self._in_use -= 1
                if connection and connection not in self._idle:
                    self.drop(connection)

    def _drop_idle(self) -> None:
        while self._idle:
            self.drop(self._idle.pop())


async def _passes(probe: Awaitable[None], within: float) -> bool:
    try:
        async with asyncio.timeout(within):
            await probe
    except Exception:
        if (task := asyncio.current_task()) and task.cancelling():  # one driver reports that as an error of its own
            raise asyncio.CancelledError from None
        return False
    return True
