"""What has been spent from one budget. A reservation is a single statement, so concurrent calls cannot overdraw."""

import time

from pillion.tasks.store import TaskStore

_TOTAL = "SELECT coalesce(sum(amount), 0) FROM spending WHERE account = ?1 AND time > ?2"


class Spending:
    def __init__(self, store: TaskStore, account: str, window: float) -> None:
        self._store = store
        self._account = account
        self._window = window

    async def total(self) -> int:
        return int((await self._store.execute(_TOTAL, (self._account, time.time() - self._window)))[0][0])

    async def has(self, entry: str) -> bool:
        return bool(await self._store.execute("SELECT 1 FROM spending WHERE entry = ?", (entry,)))

    async def reserve(self, entry: str, amount: int, most: int) -> bool:
        now = time.time()
        sql = f"INSERT INTO spending SELECT ?3, ?1, ?4, ?5, ?6 WHERE ({_TOTAL}) + ?4 <= ?7 RETURNING 1"
        values = self._account, now - self._window, entry, amount, now, now + self._window, most
        return bool(await self._store.execute(sql, values))

    async def release(self, entry: str) -> None:
        await self._store.execute("DELETE FROM spending WHERE entry = ?", (entry,))
