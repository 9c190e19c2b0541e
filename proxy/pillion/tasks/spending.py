"""What has been spent from one budget. A reservation is one step, so concurrent calls cannot overdraw."""

from typing import Protocol

from pillion import clock
from pillion.storage.database import Database

_TOTAL = "SELECT coalesce(sum(amount), 0) FROM spending WHERE account = ?1 AND time > ?2"
_RESERVE = f"""
    INSERT INTO spending SELECT ?3, ?1, CAST(?4 AS BIGINT), ?5, ?6
    WHERE ({_TOTAL}) + CAST(?4 AS BIGINT) <= CAST(?7 AS BIGINT) RETURNING 1
"""


class Spending(Protocol):
    async def total(self) -> int: ...
    async def has(self, entry: str) -> bool: ...
    async def reserve(self, entry: str, amount: int, most: int) -> bool: ...
    async def release(self, entry: str) -> None: ...


class StoredSpending:
    def __init__(self, database: Database, account: str, window: float) -> None:
        self._database = database
        self._account = account
        self._window = window

    async def total(self) -> int:
        return int((await self._database.execute(_TOTAL, (self._account, clock.now() - self._window)))[0][0])

    async def has(self, entry: str) -> bool:
        return bool(await self._database.execute("SELECT 1 FROM spending WHERE entry = ?", (entry,)))

    async def reserve(self, entry: str, amount: int, most: int) -> bool:
        now = clock.now()
        values = self._account, now - self._window, entry, amount, now, now + self._window, most
        async with self._database.excluding_others([self._account]):
            return bool(await self._database.execute(_RESERVE, values))

    async def release(self, entry: str) -> None:
        await self._database.execute("DELETE FROM spending WHERE entry = ?", (entry,))
