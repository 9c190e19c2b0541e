"""Sends an agent's MCP message on, and gives a request exactly one answer: its own response, whole.

So the guards and the ledger see the same thing whether the server answers with JSON, with a stream, or on another
connection. What it says on the way (progress, logs, requests of its own) goes to `Call.aside`.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace

from pillion.call import Answer, Call, Effect
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.streams import SseSession, SseSessions, events_of, messages_in
from pillion.policy.capability import Capability
from pillion.refusal import Refusal
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.events import data_of, field_of
from pillion.wire.headers import Headers, MediaType, edited, for_new_body
from pillion.wire.mcp import HANDSHAKE_VERSIONS, MEDIA_TYPE, Message, Rpc, is_response
from pillion.wire.stream import Chunks, Stream, discard, read_whole
from pillion.wire.text import as_text
from pillion.wire.url import Url

STREAMED = "pillion-streamed"  # tells the door to answer as the server did
NOT_RUN = 422  # to the ledger, a request that the server has not run; to the agent, 200
_MAX_UNANSWERED = 10_000
_RESUMPTIONS = 8
_NOT_RUN = (-32700, -32600, -32601, -32602)
_HELLO = {
    "protocolVersion": HANDSHAKE_VERSIONS[0],
    "capabilities": {},
    "clientInfo": {"name": "pillion", "version": "1"},
}


class McpRelay:
    def __init__(self, forwarder: Forwarder) -> None:
        self.sessions = SseSessions()
        self._forwarder = forwarder
        self._unanswered: OrderedDict[tuple[str, str], None] = OrderedDict()

    async def send(self, call: Call, capability: Capability, effect: Effect, limit: int) -> Answer:
        exchange = _Exchange(self, capability, Failures(call.url.authority, effect), limit)
        try:
            if not call.rpc:
                return await exchange.open_stream(call)
            if call.is_a_task:
                return await exchange.send_in_any_session(call, call.rpc)
            return await exchange.send(call, call.rpc)
        except Unreadable as error:
            raise exchange.failures.broken(f"sent an answer that cannot be read: {error}") from None

    async def forward(self, call: Call, capability: Capability, effect: Effect) -> Answer:
        call = replace(call, headers=edited(call.headers, drop=["accept-encoding"]))
        return await self._forwarder.send(call, effect, capability.match.reach, capability.timeout)

    @asynccontextmanager
    async def unambiguous_id(self, session: str | None, wanted: object) -> AsyncIterator[object]:
        """Servers route a response by its id, so a reused one could fetch one tool's result under another's rule."""
        if session and (session, str(wanted)) in self._unanswered:
            wanted = f"pillion-{os.urandom(8).hex()}"
        if session:
            self._unanswered[session, str(wanted)] = None
            if len(self._unanswered) > _MAX_UNANSWERED:
                self._unanswered.popitem(last=False)
        yield wanted
        self._unanswered.pop((session or "", str(wanted)), None)  # not after a failure: the response may yet come


class _Exchange:
    def __init__(self, relay: McpRelay, capability: Capability, failures: Failures, limit: int) -> None:
        self.failures = failures
        self._relay, self._capability, self._limit = relay, capability, limit

    def _forward(self, call: Call) -> Awaitable[Answer]:
        return self._relay.forward(call, self._capability, self.failures.effect)

    async def open_stream(self, call: Call, session: SseSession | None = None) -> Answer:
        answer = await self._forward(call)
        if call.method != "GET" or not 200 <= answer.status < 300:
            return answer
        if not MediaType.of(answer.headers).is_event_stream:
            await discard(answer.body)
            raise Unreadable("it is not an event stream")
        events = self._relay.sessions.without_responses(
            answer, session or SseSession(call.url, call.trail.agent or ""), self._limit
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
            answer = await self._forward(posting(message))
            await discard(answer.body)
            return Answer(answer.status, for_new_body(answer.headers, b""))
        async with self._relay.unambiguous_id(
            rpc.endpoint or call.headers.get("mcp-session-id"), message["id"]
        ) as sent_id:
            request = posting({**message, "id": sent_id})
            if rpc.endpoint:
                return await self._over_sse(request, rpc.endpoint, str(sent_id))
            answer = await self._forward(request)
            if MediaType.of(answer.headers).is_event_stream:
                response = await self._from_stream(request, answer, sent_id)
                return _answered(call, 200, edited(answer.headers, put={STREAMED: "1"}), response)
            body = await read_whole(answer.body, self._limit)
            for response in filter(is_response, messages_in(as_text(body))):
                if answer.status >= 300 or response.get("id") in (sent_id, None):
                    return _answered(call, answer.status, answer.headers, response)
            if answer.status < 300:
                raise self.failures.broken("took the request, and gave no response to it")
            return replace(answer, body=body)

    async def _from_stream(self, call: Call, answer: Answer, sent_id: object) -> Message:
        last_id, pause = None, 0.0  # both outlast a connection (HTML §9.2.3)
        for _ in range(_RESUMPTIONS):
            async with aclosing(events_of(answer, self._limit)) as events:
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
            await asyncio.sleep(min(pause, self._capability.timeout.read))  # a server may close a stream, to be polled
            headers = edited(call.headers, drop=("content-length", "content-type"), put={"last-event-id": last_id})
            try:
                answer = await self._forward(replace(call, method="GET", headers=headers, body=b""))
            except Refusal:
                break
            if not MediaType.of(answer.headers).is_event_stream:
                await discard(answer.body)
                break
        raise self.failures.broken("ended its stream without a response")

    async def _over_sse(self, call: Call, endpoint: str, sent_id: str) -> Answer:
        if not (session := self._relay.sessions.by_endpoint.get(endpoint)):
            raise self.failures.unreachable("its event stream has ended")
        response = session.waiting[sent_id] = asyncio.get_running_loop().create_future()
        try:
            accepted = await self._forward(call)
            body = await read_whole(accepted.body, self._limit)
            if accepted.status >= 300:
                return replace(accepted, body=body)
            return _answered(
                call, 200, Headers(), await asyncio.wait_for(response, self._capability.timeout.between_events)
            )
        except TimeoutError:
            raise self.failures.silent(self._capability.timeout.between_events) from None
        except ConnectionError:
            raise self.failures.broken("ended its event stream without a response") from None
        finally:
            del session.waiting[sent_id]

    async def send_in_any_session(self, call: Call, rpc: Rpc) -> Answer:
        """An approved write may have outlived its agent's session. It then gets a session of its own."""
        if not rpc.endpoint or rpc.endpoint in self._relay.sessions.by_endpoint:
            answer = await self.send(call, rpc)
            if answer.status not in (400, 404) or "mcp-session-id" not in call.headers:
                return answer
        call = replace(call, headers=edited(call.headers, drop=["mcp-session-id"]))
        async with self._own_endpoint(call, needed=bool(rpc.endpoint)) as endpoint:
            try:
                hello = await self.send(
                    call,
                    Rpc({"jsonrpc": "2.0", "id": "pillion", "method": "initialize", "params": _HELLO}, {}, endpoint),
                )
                if session_id := hello.headers.get("mcp-session-id"):
                    call = replace(call, headers=edited(call.headers, put={"mcp-session-id": session_id}))
                await self.send(call, Rpc({"jsonrpc": "2.0", "method": "notifications/initialized"}, {}, endpoint))
            except Refusal:
                raise self.failures.unreachable("it would not start a session") from None
            answer = await self.send(call, replace(rpc, endpoint=endpoint))
        with suppress(Refusal):
            if session_id:
                await discard((await self._forward(_bodiless(call, "DELETE"))).body)
        return answer

    @asynccontextmanager
    async def _own_endpoint(self, call: Call, *, needed: bool) -> AsyncIterator[str | None]:
        if not needed:
            yield None
            return
        session, endpoint = SseSession(call.url, ""), None
        stream = (await self.open_stream(_bodiless(call, "GET"), session)).body
        try:
            async for _ in stream if isinstance(stream, Stream) else Stream.of(b""):
                if endpoint := next(
                    (url for url, each in self._relay.sessions.by_endpoint.items() if each is session), None
                ):
                    break
            if not endpoint or not isinstance(stream, Stream):
                raise self.failures.unreachable("it would not start a session")
            reading = asyncio.create_task(_read_on(stream))
            try:
                yield endpoint
            finally:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)
        finally:
            await discard(stream)


def _bodiless(call: Call, method: str) -> Call:
    headers = edited(call.headers, drop=("content-length", "content-type"), put={"accept": "text/event-stream"})
    return replace(call, method=method, headers=headers, body=b"")


async def _read_on(stream: AsyncIterable[object]) -> None:
    async for _ in stream:
        pass


async def _let_end(events: AsyncIterator[str]) -> None:
    """Most servers end the stream with the response, and the connection can then be used again."""
    with suppress(TimeoutError, Refusal):
        async with asyncio.timeout(0.005):
            await _read_on(events)


def _answered(call: Call, status: int, headers: Headers, response: Message) -> Answer:
    error, result = response.get("error"), response.get("result")
    if error or (isinstance(result, dict) and result.get("isError")):
        call.trail.notes["tool_error"] = True
    needs_input = isinstance(result, dict) and result.get("resultType") == "input_required"
    if status == 200 and (needs_input or (isinstance(error, dict) and error.get("code") in _NOT_RUN)):
        status = NOT_RUN
    body = exact_json.dumps(response).encode()
    return Answer(status, edited(for_new_body(headers, body), put={"content-type": MEDIA_TYPE}), body)
