"""Gives the bodies that are held in memory one budget.

A call reserves room before it buffers more than a small body, and keeps that room until it ends. Medium and large
bodies have a pool each, so neither waits behind the other. A call waits only for a larger pool than it already has room
in, so calls cannot wait for each other in a circle.
"""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pillion.core.refusal import Code, Refusal
from pillion.wire.stream import MEDIUM_BYTES, RESERVE

WAIT_SECONDS = 20
_SHARE = 2 / 3  # of a pool, for one agent


class _Pool:
    def __init__(self) -> None:
        self._by_agent = Counter[str]()
        self._waiting: list[tuple[asyncio.Future[None], str, int, int]] = []

    async def take(self, agent: str, size: int, capacity: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append((granted, agent, size, capacity))
        self._grant()
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(agent, 0 if granted.cancelled() else size)
            raise

    def overdraw(self, agent: str, size: int) -> None:
        self._by_agent[agent] += size

    def give_back(self, agent: str, size: int) -> None:
        self._by_agent -= Counter({agent: size})
        self._grant()

    def _grant(self) -> None:
        """Serves first the agents that hold least. A body that exceeds the pool may have it alone."""
        used = self._by_agent.total()
        for granted, agent, size, capacity in sorted(self._waiting, key=lambda each: self._by_agent[each[1]]):
            held = self._by_agent[agent]
            if granted.done() or (held and held + size > capacity * _SHARE):
                continue
            if used and used + size > capacity:
                break
            self._by_agent[agent] += size
            used += size
            granted.set_result(None)
        self._waiting = [each for each in self._waiting if not each[0].done()]


class Buffers:
    def __init__(self) -> None:
        self.medium, self.large = _Pool(), _Pool()


class _Asking(NamedTuple):
    agent_of: Callable[[], str]
    is_patient: Callable[[], bool]


class Reservation:
    """The room of one call, and of the calls that it makes. Bodies that are read within its block count against it."""

    def __init__(
        self, buffers: Buffers, max_buffered: int, agent_of: Callable[[], str], is_patient: Callable[[], bool]
    ) -> None:
        """`is_patient` says whether the call must wait for room however long that takes."""
        self._buffers, self._capacity = buffers, max_buffered // 2
        self._call: _Asking | None = _Asking(agent_of, is_patient)
        self._held: dict[_Pool, int] = {}
        self._agent = ""
        self._turn: asyncio.Lock | None = None

    def __enter__(self) -> None:
        self._token = RESERVE.set(self._reserve)

    def __exit__(self, *_: object) -> None:
        RESERVE.reset(self._token)
        self._call = None  # a connection that the call has opened keeps this context
        if self._held:
            self._release()

    async def _reserve(self, size: int) -> None:
        if not size:
            self._release()
            return
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:  # or a flow's parallel steps would wait for each other's room
            if self._call:  # the ledger reads on after the agent has hung up
                await self._take(self._call, size)

    async def _take(self, call: _Asking, size: int) -> None:
        large = self._buffers.large
        pool = self._buffers.medium if size <= MEDIUM_BYTES and large not in self._held else large
        self._agent = self._agent or call.agent_of()
        if pool in self._held:
            pool.overdraw(self._agent, size := max(size - self._held[pool], 0))
        else:
            try:
                async with asyncio.timeout(None if call.is_patient() else WAIT_SECONDS):
                    await pool.take(self._agent, size, self._capacity)
            except TimeoutError:
                detail = "Pillion is holding too many large bodies (max_buffered). Try again shortly."
                raise Refusal(Code.OVERLOADED, detail, retry_after=5) from None
        self._held[pool] = self._held.get(pool, 0) + size
        if not self._call:
            self._release()

    def _release(self) -> None:
        if self._buffers.large in self._held:  # a refusal and its frames form a cycle, which holds the body
            asyncio.get_running_loop().call_soon(gc.collect, 1)
        while self._held:
            pool, size = self._held.popitem()
            pool.give_back(self._agent, size)
