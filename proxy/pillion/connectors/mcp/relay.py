"""Passes agents' MCP messages on, in their own sessions while those last."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.exchange import McpExchange, RequestIds, read_on
from pillion.connectors.mcp.streams import SseSession, SseSessions
from pillion.connectors.mcp.tasks import McpTasks
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.proxied import McpCapability
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.mcp.message import HANDSHAKE_VERSIONS, McpMessage
from pillion.wire.errors import Unreadable
from pillion.wire.headers import edited
from pillion.wire.stream import Stream, discard
from pillion.wire.values import replace

_HELLO = {
    "protocolVersion": HANDSHAKE_VERSIONS[0],
    "capabilities": {},
    "clientInfo": {"name": "pillion", "version": "1"},
}


class McpRelay:
    def __init__(self, forwarder: Forwarder) -> None:
        self.sessions = SseSessions()
        self.tasks = McpTasks()
        self._forwarder = forwarder
        self._ids = RequestIds()

    async def send(self, call: Permitted, operation: McpMessage | HttpRequest, limit: int) -> Result:
        assert isinstance(call.capability, McpCapability)
        failures = Failures(operation.url.authority, call.effect)
        exchange = McpExchange(
            self._forwarder, self.sessions, self._ids, call.capability, call.principal, failures, limit
        )
        try:
            if isinstance(operation, HttpRequest):
                return await exchange.open_stream(operation)
            return await (_send_in_any_session(exchange, operation) if call.task else exchange.send(operation))
        except Unreadable as error:
            raise failures.broken(f"sent a response that cannot be read: {error}") from None


async def _send_in_any_session(exchange: McpExchange, message: McpMessage) -> Result:
    """Sends an approved write. If it has outlived its agent's session, it gets a session of its own."""
    if not message.endpoint or message.endpoint in exchange.sessions.by_endpoint:
        response = await exchange.send(message)
        if response.status not in (400, 404) or "mcp-session-id" not in message.headers:
            return response
    message = message.with_headers(edited(message.headers, drop=["mcp-session-id"]))
    async with _own_endpoint(exchange, message, needed=bool(message.endpoint)) as endpoint:
        message = replace(message, endpoint=endpoint)
        try:
            hello = await exchange.send(
                message.followed_by({"jsonrpc": "2.0", "id": "pillion", "method": "initialize", "params": _HELLO})
            )
            if session_id := hello.headers.get("mcp-session-id"):
                message = message.with_headers(edited(message.headers, put={"mcp-session-id": session_id}))
            await exchange.send(message.followed_by({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        except Refusal:
            raise exchange.failures.unreachable("it would not start a session") from None
        response = await exchange.send(message)
    with suppress(Refusal):
        if session_id:
            await discard((await exchange.forward(_bodiless(message, "DELETE"))).body)
    return response


@asynccontextmanager
async def _own_endpoint(exchange: McpExchange, call: McpMessage, *, needed: bool) -> AsyncIterator[str | None]:
    if not needed:
        yield None
        return
    session, endpoint = SseSession(call.url, ""), None
    stream = (await exchange.open_stream(_bodiless(call, "GET"), session)).body
    try:
        async for _ in stream if isinstance(stream, Stream) else Stream.of(b""):
            if endpoint := next((url for url, each in exchange.sessions.by_endpoint.items() if each is session), None):
                break
        if not endpoint or not isinstance(stream, Stream):
            raise exchange.failures.unreachable("it would not start a session")
        reading = asyncio.create_task(read_on(stream))
        try:
            yield endpoint
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
    finally:
        await discard(stream)


def _bodiless(call: McpMessage, method: str) -> HttpRequest:
    headers = edited(call.headers, drop=("content-length", "content-type"), put={"accept": "text/event-stream"})
    return HttpRequest(method=method, url=call.url, headers=headers)
