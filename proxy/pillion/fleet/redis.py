"""Rates, budgets and degradations that hold across sidecars."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from limits.aio.storage import RedisStorage
from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import ReadOnlyError

from pillion import clock
from pillion.alerts.degradations import Degradation, Degradations
from pillion.stages.rates import Rates
from pillion.storage.files import StoreError

_WITHIN, _STEPS = 0.5, 20
_DEGRADED = "pillion:1:degraded"
# KEYS: each entry's time; each entry's amount, and their total under "". ARGV: since, now, entry, amount, most, expiry.
_SPEND = """
local function release(entry)
  local amount = redis.call('HGET', KEYS[2], entry)
  if amount and amount ~= '0' then redis.call('HINCRBY', KEYS[2], '', '-' .. amount) end
  redis.call('HDEL', KEYS[2], entry); redis.call('ZREM', KEYS[1], entry)
end
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1])) do release(entry) end
if ARGV[3] and not ARGV[4] then release(ARGV[3]) end
local total = redis.call('HGET', KEYS[2], '') or '0'
if not ARGV[4] then return total end
if tonumber(total) + tonumber(ARGV[4]) > tonumber(ARGV[5]) then return 0 end
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[3]); redis.call('HSET', KEYS[2], ARGV[3], ARGV[4])
redis.call('HINCRBY', KEYS[2], '', ARGV[4])
redis.call('EXPIRE', KEYS[1], ARGV[6]); redis.call('EXPIRE', KEYS[2], ARGV[6])
return 1
"""

T = TypeVar("T")

logger = logging.getLogger(__name__)


class SharedRedis:
    """While it is down no call waits for it; `pool_degradations` finds out when it is back."""

    def __init__(self, url: str, max_connections: int) -> None:
        try:
            self.pool: Any = BlockingConnectionPool.from_url(url, max_connections=max_connections)
            self.pool.make_connection()  # type: ignore[no-untyped-call]  # dials nothing, but checks the options
        except (ValueError, TypeError):
            raise StoreError("shared.redis: its URL cannot be read") from None
        self.client: Any = Redis(connection_pool=self.pool)
        self.spend_script: Any = self.client.register_script(_SPEND)
        self.is_down = False
        self._turns = asyncio.Semaphore(max_connections)

    async def ask(self, request: Callable[[], Awaitable[T]], *, even_if_down: bool = False) -> T:
        """Runs a Redis command.

        Only Redis's own silence counts against it, or a flood of calls would earn its agent local limits.
        """
        try:
            async with nullcontext() if self.is_down else self._turns:
                if self.is_down and not even_if_down:
                    raise StoreError("shared.redis is down")
                return await _in_time(request())
        except (RedisError, OSError) as error:
            if not self.is_down:
                logger.error("shared.redis is down, so limits are local", extra={"cause": type(error).__name__})
            self.is_down = True
            if isinstance(error, ReadOnlyError):  # after a failover, open connections still lead to the old primary
                with suppress(RedisError, OSError):
                    await self.pool.disconnect()
            raise StoreError("shared.redis is down") from None

    async def pool_degradations(self, ours: Degradations) -> None:
        with suppress(StoreError):
            if self.is_down:  # a replica answers reads, so only a write shows that it is back
                await self.ask(lambda: self.client.hdel(_DEGRADED, ""), even_if_down=True)
            stored = await self.ask(lambda: self.client.hgetall(_DEGRADED), even_if_down=True)
            theirs = {agent.decode(): Degradation(**json.loads(entry)) for agent, entry in stored.items()}
            await ours.merge(theirs)
            if newer := {
                agent: json.dumps(each._asdict()) for agent, each in ours.entries.items() if theirs.get(agent) != each
            }:
                await self.ask(lambda: self.client.hset(_DEGRADED, mapping=newer), even_if_down=True)
            if self.is_down:
                logger.info("shared.redis is back")
            self.is_down = False


async def _in_time(request: Awaitable[T]) -> T:
    """Waits in steps, so that a stall of this process uses up only one of them."""
    asked = asyncio.ensure_future(request)
    try:
        for _ in range(_STEPS):
            await asyncio.wait([asked], timeout=_WITHIN / _STEPS)
            if asked.done():
                return asked.result()
        raise TimeoutError
    finally:
        asked.cancel()


class SharedRates(Rates):
    def __init__(self, redis: SharedRedis) -> None:
        super().__init__()
        self._redis = redis
        self._shared = RedisStorage(
            "async+redis://", implementation="redispy", key_prefix="pillion:1:rate", connection_pool=redis.pool
        )

    async def spend(self, key: str, calls: int, seconds: int) -> bool:
        try:
            allowed = await self._redis.ask(lambda: self._shared.acquire_entry(key, calls, seconds))
        except StoreError:
            self.has_fallen_back = True
            return await super().spend(key, calls, seconds)
        self.has_fallen_back = False
        if allowed:
            await super().spend(key, calls, seconds)  # so that an outage does not start with an empty window
        return allowed

    async def window(self, key: str, calls: int, seconds: int) -> tuple[float, int]:
        with suppress(StoreError):
            return await self._redis.ask(lambda: self._shared.get_moving_window(key, calls, seconds))
        return await super().window(key, calls, seconds)


class SharedSpending:
    def __init__(self, redis: SharedRedis, account: str, window: float) -> None:
        self._redis, self._window = redis, window
        self._keys = [f"pillion:1:budget:{{{account}}}:{part}" for part in ("times", "amounts")]

    async def total(self) -> int:
        return await self._run()

    async def has(self, entry: str) -> bool:
        return bool(await self._redis.ask(lambda: self._redis.client.hexists(self._keys[1], entry)))

    async def reserve(self, entry: str, amount: int, most: int) -> bool:
        return bool(await self._run(entry, amount, most, int(self._window) + 1))

    async def release(self, entry: str) -> None:
        await self._run(entry)

    async def _run(self, *more: str | int) -> int:
        now = clock.now()
        return int(
            await self._redis.ask(lambda: self._redis.spend_script(self._keys, [now - self._window, now, *more]))
        )
