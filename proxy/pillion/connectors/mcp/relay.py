"""Passes agents' MCP messages on, in their own sessions while those last."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from pillion.call import Answer, Call, Effect
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.exchange import McpExchange, RequestIds, read_on
from pillion.connectors.mcp.streams import SseSession, SseSessions
from pillion.policy.capability import Capability
from pillion.refusal import Refusal
from pillion.wire.errors import Unreadable
from pillion.wire.headers import edited
from pillion.wire.mcp import HANDSHAKE_VERSIONS, Rpc
from pillion.wire.stream import Stream, discard

_HELLO = {
    "protocolVersion": HANDSHAKE_VERSIONS[0],
    "capabilities": {},
    "clientInfo": {"name": "pillion", "version": "1"},
}


class McpRelay:
    def __init__(self, forwarder: Forwarder) -> None:
        self.sessions = SseSessions()
        self._forwarder = forwarder
        self._ids = RequestIds()

    async def send(self, call: Call, capability: Capability, effect: Effect, limit: int) -> Answer:
        failures = Failures(call.url.authority, effect)
        exchange = McpExchange(self._forwarder, self.sessions, self._ids, capability, failures, limit)
        try:
            if not call.rpc:
                return await exchange.open_stream(call)
            if call.is_a_task:
                return await _send_in_any_session(exchange, call, call.rpc)
            return await exchange.send(call, call.rpc)
        except Unreadable as error:
            raise failures.broken(f"sent an answer that cannot be read: {error}") from None


async def _send_in_any_session(exchange: McpExchange, call: Call, rpc: Rpc) -> Answer:
    """An approved write may have outlived its agent's session. It then gets a session of its own."""
    if not rpc.endpoint or rpc.endpoint in exchange.sessions.by_endpoint:
        answer = await exchange.send(call, rpc)
        if answer.status not in (400, 404) or "mcp-session-id" not in call.headers:
            return answer
    call = replace(call, headers=edited(call.headers, drop=["mcp-session-id"]))
    async with _own_endpoint(exchange, call, needed=bool(rpc.endpoint)) as endpoint:
        try:
            hello = await exchange.send(
                call,
                Rpc({"jsonrpc": "2.0", "id": "pillion", "method": "initialize", "params": _HELLO}, {}, endpoint),
            )
            if session_id := hello.headers.get("mcp-session-id"):
                call = replace(call, headers=edited(call.headers, put={"mcp-session-id": session_id}))
            await exchange.send(call, Rpc({"jsonrpc": "2.0", "method": "notifications/initialized"}, {}, endpoint))
        except Refusal:
            raise exchange.failures.unreachable("it would not start a session") from None
        answer = await exchange.send(call, replace(rpc, endpoint=endpoint))
    with suppress(Refusal):
        if session_id:
            await discard((await exchange.forward(_bodiless(call, "DELETE"))).body)
    return answer


@asynccontextmanager
async def _own_endpoint(exchange: McpExchange, call: Call, *, needed: bool) -> AsyncIterator[str | None]:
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


def _bodiless(call: Call, method: str) -> Call:
    headers = edited(call.headers, drop=("content-length", "content-type"), put={"accept": "text/event-stream"})
    return replace(call, method=method, headers=headers, body=b"")
