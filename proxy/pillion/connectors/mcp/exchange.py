"""Sends an agent's MCP message on, and gives a request exactly one answer: its own response, whole.

So the guards and the ledger see the same thing whether the server answers with JSON, with a stream, or on another
connection. What it says on the way (progress, logs, requests of its own) goes to `Call.aside`.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from pillion.call import Answer, Call
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.streams import SseSession, SseSessions, events_of, messages_in
from pillion.policy.capability import Capability
from pillion.refusal import Refusal
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.events import data_of, field_of
from pillion.wire.headers import Headers, MediaType, edited, for_new_body
from pillion.wire.mcp import MEDIA_TYPE, Message, Rpc, is_response
from pillion.wire.stream import Chunks, Stream, discard, read_whole
from pillion.wire.text import as_text
from pillion.wire.url import Url

STREAMED = "pillion-streamed"  # tells the door to answer as the server did
NOT_RUN = 422  # to the ledger, a request that the server has not run; to the agent, 200
_MAX_UNANSWERED = 10_000
_RESUMPTIONS = 8
_NOT_RUN = (-32700, -32600, -32601, -32602)


class RequestIds:
    def __init__(self) -> None:
        self._unanswered: OrderedDict[tuple[str, str], None] = OrderedDict()

    @asynccontextmanager
    async def unambiguous(self, session: str | None, wanted: object) -> AsyncIterator[object]:
        """Servers route a response by its id, so a reused one could fetch one tool's result under another's rule."""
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
    capability: Capability
    failures: Failures
    limit: int

    def forward(self, call: Call) -> Awaitable[Answer]:
        call = replace(call, headers=edited(call.headers, drop=["accept-encoding"]))
        return self.forwarder.send(call, self.failures.effect, self.capability.match.reach, self.capability.timeout)

    async def open_stream(self, call: Call, session: SseSession | None = None) -> Answer:
        answer = await self.forward(call)
        if call.method != "GET" or not 200 <= answer.status < 300:
            return answer
        if not MediaType.of(answer.headers).is_event_stream:
            await discard(answer.body)
            raise Unreadable("it is not an event stream")
        events = self.sessions.without_responses(
            answer, session or SseSession(call.url, call.trail.agent or ""), self.limit
        )

        async def readable() -> Chunks:
            try:
                async with aclosing(events):
                    async for event in events:
                        yield event
            except Unreadable as error:
                raise self.failures.broken(f"sent an event that cannot be read: {error}") from None

        return Answer(
            answer.status, for_new_body(answer.headers, None), Stream(readable(), lambda: discard(answer.body))
        )

    async def send(self, call: Call, rpc: Rpc) -> Answer:
        assert isinstance(call.body, bytes)
        message, mirrors = rpc.joined(call.body)

        def posting(message: Message) -> Call:
            body = exact_json.dumps(message).encode()
            headers = edited(for_new_body(call.headers, body), put=mirrors)
            return replace(call, url=Url.parse(rpc.endpoint) if rpc.endpoint else call.url, headers=headers, body=body)

        if not rpc.is_request:
            answer = await self.forward(posting(message))
            await discard(answer.body)
            return Answer(answer.status, for_new_body(answer.headers, b""))
        session = rpc.endpoint or call.headers.get("mcp-session-id")
        async with self.ids.unambiguous(session, message["id"]) as sent_id:
            request = posting({**message, "id": sent_id})
            if rpc.endpoint:
                return await self._over_sse(request, rpc.endpoint, str(sent_id))
            answer = await self.forward(request)
            if MediaType.of(answer.headers).is_event_stream:
                response = await self._from_stream(request, answer, sent_id)
                return _answered(call, 200, edited(answer.headers, put={STREAMED: "1"}), response)
            body = await read_whole(answer.body, self.limit)
            for response in filter(is_response, messages_in(as_text(body))):
                if answer.status >= 300 or response.get("id") in (sent_id, None):
                    return _answered(call, answer.status, answer.headers, response)
            if answer.status < 300:
                raise self.failures.broken("took the request, and gave no response to it")
            return replace(answer, body=body)

    async def _from_stream(self, call: Call, answer: Answer, sent_id: object) -> Message:
        last_id, pause = None, 0.0  # both outlast a connection (HTML §9.2.3)
        for _ in range(_RESUMPTIONS):
            async with aclosing(events_of(answer, self.limit)) as events:
                async for event in events:
                    last_id = field_of(event, "id") or last_id
                    pause = int(retry) / 1000 if (retry := field_of(event, "retry") or "").isdecimal() else pause
                    for message in messages_in(data_of(event)):
                        if is_response(message) and message.get("id") == sent_id:
                            await _let_end(events)
                            return message
                        if call.aside and not is_response(message):
                            await call.aside(message)
            if not last_id:
                break
            await asyncio.sleep(min(pause, self.capability.timeout.read))  # a server may close a stream, to be polled
            headers = edited(call.headers, drop=("content-length", "content-type"), put={"last-event-id": last_id})
            try:
                answer = await self.forward(replace(call, method="GET", headers=headers, body=b""))
            except Refusal:
                break
            if not MediaType.of(answer.headers).is_event_stream:
                await discard(answer.body)
                break
        raise self.failures.broken("ended its stream without a response")

    async def _over_sse(self, call: Call, endpoint: str, sent_id: str) -> Answer:
        if not (session := self.sessions.by_endpoint.get(endpoint)):
            raise self.failures.unreachable("its event stream has ended")
        response = session.waiting[sent_id] = asyncio.get_running_loop().create_future()
        try:
            accepted = await self.forward(call)
            body = await read_whole(accepted.body, self.limit)
            if accepted.status >= 300:
                return replace(accepted, body=body)
            return _answered(
                call, 200, Headers(), await asyncio.wait_for(response, self.capability.timeout.between_events)
            )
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
    """Most servers end the stream with the response, and the connection can then be used again."""
    with suppress(TimeoutError, Refusal):
        async with asyncio.timeout(0.005):
            await read_on(events)


def _answered(call: Call, status: int, headers: Headers, response: Message) -> Answer:
    error, result = response.get("error"), response.get("result")
    if error or (isinstance(result, dict) and result.get("isError")):
        call.trail.notes["tool_error"] = True
    needs_input = isinstance(result, dict) and result.get("resultType") == "input_required"
    if status == 200 and (needs_input or (isinstance(error, dict) and error.get("code") in _NOT_RUN)):
        status = NOT_RUN
    body = exact_json.dumps(response).encode()
    return Answer(status, edited(for_new_body(headers, body), put={"content-type": MEDIA_TYPE}), body)
