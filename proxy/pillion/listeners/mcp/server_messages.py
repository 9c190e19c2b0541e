"""What an MCP server says while it works on a request. The response becomes a stream only if it says something."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pillion.audit.record import Event
from pillion.core.call import Call
from pillion.core.result import Result
from pillion.listeners.mcp.messages import responses_in
from pillion.pipeline import Pipeline
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.message import McpMessage, Message, as_event
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

_WAITING = 16


async def until_done(events: asyncio.Queue[bytes], work: asyncio.Future[Any]) -> Chunks:
    """Yields what is put on the queue, until the work has ended and nothing is left."""
    while not (work.done() and events.empty()):
        next_event = asyncio.ensure_future(events.get())
        try:
            await asyncio.wait([next_event, work], return_when=asyncio.FIRST_COMPLETED)
        finally:
            next_event.cancel()
        if next_event.done():
            yield next_event.result()


class ServerMessages:
    def __init__(self, pipeline: Pipeline, call: Call, may_pass: Callable[[Message], Awaitable[bool]]) -> None:
        self._pipeline, self._call, self._may_pass = pipeline, call, may_pass
        self._events: asyncio.Queue[bytes] = asyncio.Queue(_WAITING)
        self._began: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._hung_up = False

    async def around(self, send: Callable[[Call], Coroutine[None, None, Result]]) -> Result:
        message = self._call.operation
        assert isinstance(message, McpMessage)
        call = replace(self._call, operation=replace(message, on_server_message=self._take))
        self._outcome = self._pipeline.ledger.in_background(send(call))
        either: list[asyncio.Future[Any]] = [self._outcome, self._began]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._outcome.cancel()
            raise
        if not self._began.done():
            return self._outcome.result()
        self._survives_disconnect = self._call.disconnect.is_survived
        headers = Headers({"content-type": "text/event-stream", "cache-control": "no-cache"})
        return HttpResponse(200, headers, Stream(self._stream(), self._let_go))

    async def _take(self, message: Message) -> None:
        if not self._hung_up and await self._may_pass(message):
            if not self._began.done():
                await self._pipeline.recorder.call(Event.OPEN, self._call, 200)
                self._began.set_result(None)
            await self._events.put(as_event(message))

    async def _stream(self) -> Chunks:
        async for event in until_done(self._events, self._outcome):
            yield event
        reply = self._outcome.result()
        yield b"".join(map(as_event, responses_in(reply)))
        if reply.on_delivered:
            reply.on_delivered()

    async def _let_go(self) -> None:
        self._hung_up = True
        while not self._events.empty():
            self._events.get_nowait()
        if not self._survives_disconnect and self._outcome.cancel():
            self._call.disconnect.cancelled_the_call = True
