"""Keeps a copy of a write's streamed response. It reads on if the agent hangs up, so that a repeat can be answered."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pillion.core.refusal import Code, Refusal
from pillion.wire.stream import SMALL_BYTES, Chunks, Stream, room_to_grow

# Called once: with the body, with None if it was too large to keep, or with what broke it.
Finish = Callable[[bytes | Refusal | None], Awaitable[None]]

logger = logging.getLogger(__name__)


class Recording:
    def __init__(self, upstream: Stream, limit: int, finish: Finish) -> None:
        self._upstream = upstream
        self._limit = limit
        self._finish = finish
        self._queue: asyncio.Queue[bytes | Refusal | None] = asyncio.Queue(maxsize=2)
        self._abandoned = False
        self.stream = Stream(self._chunks(), self._abandon)

    async def run(self) -> None:
        kept, size, room, failure = bytearray(), 0, SMALL_BYTES, None
        try:
            async for chunk in self._upstream:
                size += len(chunk)
                if size <= self._limit:
                    try:
                        room = await room_to_grow(size, self._limit) if size > room else room
                    except Refusal:  # the agent still gets the response, and only a repeat does not
                        self._limit = -1
                    kept += chunk
                elif self._abandoned:
                    break
                await self._pass_on(chunk)
        except Refusal as refusal:
            failure = refusal
            failure.sent = True  # whoever raised it, the upstream had begun to answer
        except Exception as error:  # or the task would run for good, and its agent wait as long
            logger.error("a guard failed, so a response was cut", exc_info=error)
            detail = "The call was sent, but Pillion could not finish checking its response. Report it to an operator."
            failure = Refusal(Code.INTERNAL_ERROR, detail, sent=True)
        finally:
            await self._upstream.aclose()
        await self._finish(failure or (bytes(kept) if size <= self._limit else None))
        await self._pass_on(failure)

    async def _pass_on(self, item: bytes | Refusal | None) -> None:
        if not self._abandoned:
            await self._queue.put(item)

    async def _chunks(self) -> Chunks:
        while (item := await self._queue.get()) is not None:
            if isinstance(item, Refusal):
                raise item
            yield item

    async def _abandon(self) -> None:
        self._abandoned = True
        while not self._queue.empty():
            self._queue.get_nowait()
