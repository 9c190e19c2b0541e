"""`/subscribe/{capability}`: one call whose response is a stream of events, sent as SSE or over a WebSocket."""

import asyncio
from contextlib import aclosing
from urllib.parse import parse_qs

from pillion.core.result import Result
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.protocols.http.upgrades import WebSocketMessages, WebSocketUpgrade
from pillion.protocols.served import Subscription
from pillion.wire.events import data_of
from pillion.wire.headers import Headers
from pillion.wire.messages import Text
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace


async def subscribe(pipeline: Pipeline, call: HttpCall, capability: str) -> Result:
    request = call.operation
    after = request.headers.get("last-event-id") or parse_qs(request.url.query or "").get("after", [None])[0]
    response = await pipeline.handle(call.doing(replace(Subscription.of(capability, {}), after=after)))
    if not isinstance(events := response.body, Stream) or not isinstance(request, WebSocketUpgrade):
        return response
    return WebSocketMessages(101, Headers(), events.through(lambda _: _as_messages(events, request.outgoing)))


async def _as_messages(events: Stream, from_agent: Stream) -> Chunks:
    async def until_closed() -> None:
        async with aclosing(aiter(from_agent)) as messages:
            async for _ in messages:
                pass

    closed = asyncio.create_task(until_closed())
    waiting = asyncio.ensure_future(anext(aiter(events), None))
    try:
        while True:
            await asyncio.wait([closed, waiting], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done() or (event := waiting.result()) is None:
                return
            if data := data_of(event.decode()):
                yield Text(data.encode())
            waiting = asyncio.ensure_future(anext(aiter(events), None))
    finally:
        closed.cancel()
        waiting.cancel()
        await asyncio.gather(closed, waiting, return_exceptions=True)
