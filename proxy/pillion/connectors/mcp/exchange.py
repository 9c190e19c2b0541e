"""Sends an agent's MCP message on, and gives a request exactly one response: its own response, whole.

So the guards and the ledger see the same thing whether the server answers with JSON, with a stream, or on another
connection. What it says on the way (progress, logs, requests of its own) goes to the listener.
"""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.streams import SseSession, SseSessions, events_of, messages_in
from pillion.core.caller import Principal
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.policy.proxied import McpCapability
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.message import McpMessage, Message, is_response
from pillion.protocols.mcp.results import McpEvents, McpResponse
from pillion.wire.errors import Unreadable
from pillion.wire.events import data_of, field_of
from pillion.wire.headers import MediaType, edited, for_new_body
from pillion.wire.stream import Chunks, Stream, discard, read_whole
from pillion.wire.text import as_text
from pillion.wire.values import replace

_MAX_UNANSWERED = 10_000
_SHORTEST_POLL = 0.02


class RequestIds:
    def __init__(self) -> None:
        self._unanswered: OrderedDict[tuple[str, str], None] = OrderedDict()

    @asynccontextmanager
    async def unambiguous(self, session: str | None, wanted: object) -> AsyncIterator[object]:
        """Gives a request an id that is not in use.

        Servers route a response by its id, so a reused one could fetch one tool's result under another's rule.
        """
        if session and (session, str(wanted)) in self._unanswered:
            wanted = f"pillion-{os.urandom(8).hex()}"
        if session:
            self._unanswered[session, str(wanted)] = None
            if len(self._unanswered) > _MAX_UNANSWERED:
                self._unanswered.popitem(last=False)
        yield wanted
        self._unanswered.pop((session or "", str(wanted)), None)  # not after a failure: the response may yet come


@dataclass(slots=True)
class McpExchange:
    forwarder: Forwarder
    sessions: SseSessions
    ids: RequestIds
    capability: McpCapability
    principal: Principal
    failures: Failures
    limit: int

    def forward(self, call: HttpRequest) -> Awaitable[Result]:
        call = replace(call, headers=edited(call.headers, drop=["accept-encoding"]))
        return self.forwarder.send(
            call, self.failures.effect, self.capability.match.reach, self.capability.timeout, self.principal.key
        )

    async def open_stream(self, call: HttpRequest, session: SseSession | None = None) -> Result:
        reply = await self.forward(call)
        if call.method != "GET" or not 200 <= reply.status < 300:
            return reply
        if not MediaType.of(reply.headers).is_event_stream:
            await discard(reply.body)
            raise Unreadable("it is not an event stream")
        events = self.sessions.without_responses(
            reply, session or SseSession(call.url, self.principal.agent), self.limit
        )

        async def readable() -> Chunks:
            try:
                async with aclosing(events):
                    async for event in events:
                        yield event
            except Unreadable as error:
                raise self.failures.broken(f"sent an event that cannot be read: {error}") from None

        return McpEvents(
            reply.status, for_new_body(reply.headers, None), Stream(readable(), lambda: discard(reply.body))
        )

    async def send(self, message: McpMessage) -> Result:
        if not message.is_request:
            reply = await self.forward(message.as_request())
            await discard(reply.body)
            return HttpResponse(reply.status, for_new_body(reply.headers, b""))

        session = message.endpoint or message.headers.get("mcp-session-id")
        async with self.ids.unambiguous(session, message.envelope["id"]) as sent_id:
            request = message.as_request(sent_id)
            if message.endpoint:
                return await self._over_sse(request, message.endpoint, str(sent_id))
            reply = await self.forward(request)
            if MediaType.of(reply.headers).is_event_stream:
                response = await self._from_stream(request, reply, sent_id, message.on_server_message)
                return McpResponse.of(response, 200, reply.headers, was_streamed=True)
            body = await read_whole(reply.body, self.limit)
            text = as_text(body)
            for response in filter(is_response, messages_in(text)):
                if reply.status >= 300 or response.get("id") in (sent_id, None):
                    is_plain = (
                        text.startswith("{") and "\\u" not in text and "\\/" not in text
                    )  # no escape hides a word
                    return McpResponse.of(response, reply.status, reply.headers, text=text if is_plain else "")
            if reply.status < 300:
                raise self.failures.broken("took the request, and gave no response to it")
            return replace(reply, body=body)

    async def _from_stream(
        self,
        call: HttpRequest,
        reply: Result,
        sent_id: object,
        on_message: Callable[[Message], Awaitable[None]] | None,
    ) -> Message:
        last_id, pause = None, 0.0  # both outlast a connection (HTML §9.2.3)
        patience = self.capability.timeout.between_events
        last_news = time.monotonic()
        while True:
            known_id = last_id
            async with aclosing(events_of(reply, self.limit)) as events:
                async for event in events:
                    last_id = field_of(event, "id") or last_id
                    pause = int(retry) / 1000 if (retry := field_of(event, "retry") or "").isdecimal() else pause
                    for message in messages_in(data_of(event)):
                        if is_response(message) and message.get("id") == sent_id:
                            await _let_end(events)
                            return message
                        if on_message and not is_response(message):
                            await on_message(message)
            if not last_id:
                break
            if last_id != known_id:
                last_news = time.monotonic()
            elif time.monotonic() - last_news > patience:
                raise self.failures.silent(patience)
            await asyncio.sleep(min(max(pause, _SHORTEST_POLL), patience))  # a server may close a stream, to be polled
            headers = edited(call.headers, drop=("content-length", "content-type"), put={"last-event-id": last_id})
            try:
                reply = await self.forward(replace(call, method="GET", headers=headers, body=b""))
            except Refusal:
                break
            if not MediaType.of(reply.headers).is_event_stream:
                await discard(reply.body)
                break
        raise self.failures.broken("ended its stream without a response")

    async def _over_sse(self, call: HttpRequest, endpoint: str, sent_id: str) -> Result:
        if not (session := self.sessions.by_endpoint.get(endpoint)):
            raise self.failures.unreachable("its event stream has ended")
        response = session.waiting[sent_id] = asyncio.get_running_loop().create_future()
        try:
            accepted = await self.forward(call)
            body = await read_whole(accepted.body, self.limit)
            if accepted.status >= 300:
                return replace(accepted, body=body)
            return McpResponse.of(await asyncio.wait_for(response, self.capability.timeout.between_events))
        except TimeoutError:
            raise self.failures.silent(self.capability.timeout.between_events) from None
        except ConnectionError:
            raise self.failures.broken("ended its event stream without a response") from None
        finally:
            del session.waiting[sent_id]


async def read_on(stream: AsyncIterable[object]) -> None:
    async for _ in stream:
        pass


async def _let_end(events: AsyncIterator[str]) -> None:
    """Waits briefly for a response stream to end.

    Most servers end the stream with the response, and the connection can then be used again.
    """
    with suppress(TimeoutError, Refusal):
        async with asyncio.timeout(0.005):
            await read_on(events)
