"""Writes what came of a call to its agent."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from pillion.core.call import Call
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.listeners.exchange import Exchange
from pillion.listeners.problems import error_event, problem
from pillion.listeners.revocation import until_revoked
from pillion.pipeline import Pipeline
from pillion.protocols.grpc.statuses import status_of
from pillion.wire.headers import MediaType, declared_length
from pillion.wire.stream import Stream


async def reply(
    exchange: Exchange, call: Call, outcome: Awaitable[Result], pipeline: Pipeline, *, direct: bool = False
) -> None:
    """Runs a call and sends its response.

    If the agent hangs up, a read is dropped at once; a write runs on until it has its response.
    """
    task, disconnect = asyncio.current_task(), call.disconnect
    assert task

    def drop() -> None:
        if not disconnect.is_survived:
            disconnect.cancelled_the_call = True
            task.cancel()

    exchange.on_hangup = drop
    try:
        await _reply(exchange, call, outcome, pipeline, direct)
    except asyncio.CancelledError:
        if not disconnect.cancelled_the_call:
            raise
    finally:
        exchange.on_hangup = None


async def _reply(exchange: Exchange, call: Call, outcome: Awaitable[Result], pipeline: Pipeline, direct: bool) -> None:
    try:
        response = await outcome
    except Refusal as refusal:
        response = problem(refusal, call, direct=direct)
        refusal.__traceback__ = refusal.__context__ = None  # its frames hold the call's body, and form a cycle with it
    call.disconnect.is_survived, exchange.trailers = False, response.trailers
    if isinstance(body := response.body, bytes):
        lines = [*map(": ".join, response.headers.items()), f"pillion-call-id: {call.id}"]
        if declared_length(response.headers) != len(body) or not exchange.sent_at_once(response.status, lines, body):
            await exchange.send(_start(response, call))
            await exchange.send({"type": "http.response.body", "body": body})
    else:
        try:
            if not exchange.disconnected:
                await exchange.send(_start(response, call))
                await _stream(exchange, call, response, body, pipeline)
        finally:
            exchange.on_hangup = None
            await body.aclose()
    if response.on_delivered and not exchange.disconnected:
        response.on_delivered()


def _start(response: Result, call: Call) -> dict[str, object]:
    return {"type": "http.response.start", "status": response.status, "headers": header_lines(response, call)}


def header_lines(response: Result, call: Call) -> list[tuple[bytes, bytes]]:
    lines = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in response.headers.items()]
    lines.append((b"pillion-call-id", call.id.encode()))
    return lines


def raw_head(response: Result, call: Call, reason: str) -> bytes:
    """Encodes a response's head, for a connection that has been taken over from the HTTP server."""
    status_line = f"HTTP/1.1 {response.status} {reason}".encode()
    return b"\r\n".join([status_line, *map(b": ".join, header_lines(response, call)), b"", b""])


async def _stream(exchange: Exchange, call: Call, response: Result, body: Stream, pipeline: Pipeline) -> None:
    tail = b"\n\n"
    try:
        async with until_revoked(call, pipeline):
            async for chunk in body:
                tail = chunk[-4:] or tail
                await exchange.send({"type": "http.response.body", "body": chunk, "more_body": True})
    except Refusal as refusal:
        if MediaType.of(response.headers).is_grpc:
            exchange.trailers = partial(status_of, refusal, call.id)
            await exchange.send({"type": "http.response.body"})
            return
        takes_an_event = "content-length" not in response.headers and "content-encoding" not in response.headers
        if takes_an_event and MediaType.of(response.headers).is_event_stream:
            event = error_event(refusal, call.id)
            if not tail.endswith((b"\n\n", b"\r\n\r\n")):  # the cut came within an event
                event = b"\n\n" + event
            await exchange.send({"type": "http.response.body", "body": event, "more_body": True})
        exchange.abort()
    else:
        await exchange.send({"type": "http.response.body"})
