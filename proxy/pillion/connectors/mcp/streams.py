"""Reads MCP messages from event streams, and hands each response to the request that waits for it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from pillion.core.result import Result
from pillion.protocols.mcp.message import Message, is_response
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.events import EventSplitter, data_of, field_of
from pillion.wire.stream import Chunks, Stream, discard
from pillion.wire.text import TextDecoder
from pillion.wire.url import Url

_UNDELIVERED = 64


async def events_of(reply: Result, limit: int) -> AsyncGenerator[str, None]:
    splitter, decoder = EventSplitter(limit), TextDecoder("utf-8")
    try:
        async for chunk in Stream.of(reply.body):
            for event in splitter.feed(decoder.feed(chunk)):
                yield event
    finally:
        await discard(reply.body)


def messages_in(text: str) -> list[Message]:
    """Parses one JSON-RPC message or a batch, and drops anything else."""
    with suppress(Unreadable):
        parsed = exact_json.loads(text)
        return [message for message in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(message, dict)]
    return []


@dataclass(eq=False)
class SseSession:
    """A session of the older HTTP+SSE transport, whose answers all come on one long GET."""

    url: Url
    agent: str
    waiting: dict[Any, asyncio.Future[Message]] = field(default_factory=dict)
    guarded: asyncio.Queue[bytes] = field(default_factory=lambda: asyncio.Queue(_UNDELIVERED))
    is_open: bool = True


class SseSessions:
    def __init__(self) -> None:
        self.by_endpoint: dict[str, SseSession] = {}

    async def without_responses(self, reply: Result, session: SseSession, limit: int) -> Chunks:
        """Removes responses from a server's stream.

        A response goes only to its own call's guards. One that nobody waits for is dropped.
        """
        endpoint = None
        try:
            async for event in events_of(reply, limit):
                data = data_of(event)
                if field_of(event, "event") == "endpoint":
                    if endpoint:
                        continue
                    self.by_endpoint[endpoint := endpoint_of(session.url, data)] = session
                elif data:
                    messages = messages_in(data)
                    for response in filter(is_response, messages):
                        if (waiter := session.waiting.get(str(response.get("id")))) and not waiter.done():
                            waiter.set_result(response)
                    if not messages or any(map(is_response, messages)):
                        continue
                yield event.encode()
        finally:
            session.is_open = False
            self.by_endpoint.pop(endpoint or "", None)
            for waiter in session.waiting.values():
                if not waiter.done():
                    waiter.set_exception(ConnectionError())


def endpoint_of(url: Url, reference: str) -> str:
    endpoint = Url.parse(urljoin(str(url), reference))
    if endpoint.origin != url.origin:
        raise Unreadable("its endpoint is on another host")
    return str(endpoint)
