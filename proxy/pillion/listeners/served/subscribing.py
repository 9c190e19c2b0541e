"""`/subscribe/{capability}`: one call whose answer is a stream of events, sent as SSE or over a WebSocket."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import parse_qs

from pillion.call import Answer, Call
from pillion.listeners.watching import RuleWatch
from pillion.pipeline import Pipeline
from pillion.wire.events import data_of
from pillion.wire.headers import Headers
from pillion.wire.messages import Text
from pillion.wire.stream import Chunks, Stream


async def subscribe(pipeline: Pipeline, call: Call, capability: str) -> Answer:
    after = call.headers.get("last-event-id") or parse_qs(call.url.query or "").get("after", [""])[0]
    headers = Headers({"content-type": "application/json"})
    asks = {"subscribe": "yes", "after": after}
    inner = replace(call, url=Call.url_of(capability), headers=headers, body=b"{}", messages=None, asks=asks)
    answer = await pipeline.handle(inner)
    if not isinstance(events := answer.body, Stream):
        return answer
    if from_agent := call.messages:
        return Answer(101, Headers(), events.through(lambda _: _as_messages(events, from_agent)))
    return replace(answer, body=events.through(RuleWatch(inner, pipeline).checked))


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
