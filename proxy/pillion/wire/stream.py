"""A body that arrives over time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar

from pillion.wire.errors import TooLarge

Chunks = AsyncGenerator[bytes, None]


SMALL_BYTES, MEDIUM_BYTES = 64 * 1024, 1024 * 1024
# Waits until the current call may hold a body of this size in memory. A size of 0 gives its room back.
RESERVE = ContextVar[Callable[[int], Awaitable[None]] | None]("reserve", default=None)


async def make_room(size: int) -> None:
    if size > SMALL_BYTES and (reserve := RESERVE.get()):
        await reserve(size)


async def give_room_back() -> None:
    if reserve := RESERVE.get():
        await reserve(0)


async def room_to_grow(size: int, limit: int) -> int:
    """Makes room for a body that has reached `size` and may reach `limit`. Returns how much room it now has."""
    room = min(4 * size, limit, MEDIUM_BYTES) if size <= MEDIUM_BYTES else limit
    await make_room(room)
    return room


class Stream:
    """Whoever holds a stream must close it, read or not: a generator that never started runs no `finally`."""

    def __init__(self, chunks: Chunks, on_close: Callable[[], Awaitable[None]] | None = None) -> None:
        self._chunks = chunks
        self._on_close = on_close

    @classmethod
    def of(cls, body: "bytes | Stream") -> "Stream":
        if isinstance(body, Stream):
            return body

        async def once() -> Chunks:
            yield body

        return cls(once())

    def __aiter__(self) -> Chunks:
        return self._chunks

    async def aclose(self) -> None:
        on_close, self._on_close = self._on_close, None
        try:
            await self._chunks.aclose()
        finally:
            if on_close:
                await on_close()

    def through(self, transform: Callable[["Stream"], Chunks]) -> "Stream":
        return Stream(transform(self), self.aclose)

    async def primed(self) -> "Stream":
        """Waits for the first chunk, so that a stream which fails at once does so before its status is sent."""
        try:
            first = await anext(self._chunks, b"")
        except BaseException:
            await self.aclose()
            raise
        return self.after(first)

    async def head_start(self, seconds: float, size: int) -> tuple[bytes, "Stream | None"]:
        """Returns what arrives within `seconds`, but at least one chunk; and the rest, unless that was all."""
        deadline, start = asyncio.get_running_loop().time() + seconds, bytearray()
        waiting, room = asyncio.ensure_future(anext(self._chunks, None)), SMALL_BYTES

        async def rest() -> Chunks:
            if (chunk := await waiting) is not None:
                yield chunk
                async for chunk in self._chunks:
                    yield chunk

        async def close() -> None:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)
            await self.aclose()

        try:
            while len(start) < size:
                await asyncio.wait([waiting], timeout=deadline - asyncio.get_running_loop().time() if start else None)
                if not waiting.done():
                    break
                if (chunk := waiting.result()) is None:
                    await close()
                    return bytes(start), None
                start += chunk
                if room < len(start) < size:
                    room = await room_to_grow(len(start), size)
                if len(start) > room:
                    room = await room_to_grow(len(start), size)
                waiting = asyncio.ensure_future(anext(self._chunks, None))
        except BaseException:
            await close()
            raise
        return bytes(start), Stream(rest(), close)

    def after(self, first: bytes) -> "Stream":
        async def resumed(rest: Stream) -> Chunks:
            yield first
            async for chunk in rest:
                yield chunk

        return self.through(resumed)


async def with_pauses(body: Stream, patience: Callable[[], float | None]) -> AsyncGenerator[bytes | None, None]:
    """Yields a stream's chunks, and None whenever it has been silent for `patience()` seconds, unless that is None."""
    chunks = aiter(body)
    while True:
        if (seconds := patience()) is None:
            chunk = await anext(chunks, None)
        else:
            waiting = asyncio.ensure_future(anext(chunks, None))
            try:
                if not (await asyncio.wait([waiting], timeout=seconds))[0]:
                    yield None
                chunk = await waiting
            finally:
                if waiting.cancel():
                    await asyncio.gather(waiting, return_exceptions=True)
        if chunk is None:
            return
        yield chunk


async def read_whole(body: bytes | Stream, limit: int, length: int | None = None) -> bytes:
    """Reads a body into memory. `length` is its size, if that was declared."""
    if isinstance(body, bytes):
        if len(body) > limit:
            raise TooLarge(limit)
        return body
    whole, room = bytearray(), max(length or 0, SMALL_BYTES)
    try:
        await make_room(room)
        async for chunk in body:
            whole += chunk
            if len(whole) > limit:
                raise TooLarge(limit)
            if len(whole) > room:
                room = await room_to_grow(len(whole), limit)
    finally:
        await body.aclose()
    return bytes(whole)


async def discard(body: bytes | Stream) -> None:
    if isinstance(body, Stream):
        await body.aclose()


Body = bytes | Stream
