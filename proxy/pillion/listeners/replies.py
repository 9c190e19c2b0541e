"""Writes what came of a call to its agent."""

import asyncio
from collections.abc import Awaitable

from pillion.call import Answer, Call
from pillion.listeners.problems import error_event, problem
from pillion.listeners.protocol import Exchange
from pillion.listeners.watching import RuleWatch
from pillion.refusal import Refusal
from pillion.wire.headers import MediaType, declared_length
from pillion.wire.stream import Stream


async def reply(
    exchange: Exchange, call: Call, outcome: Awaitable[Answer], watch: RuleWatch, *, direct: bool = False
) -> None:
    """If the agent hangs up, a read is dropped at once; a write runs on until it has its answer."""
    task, trail = asyncio.current_task(), call.trail
    assert task

    def drop() -> None:
        if not trail.runs_on:
            trail.notes["abandoned"] = True
            task.cancel()

    exchange.on_hangup = drop
    try:
        await _reply(exchange, call, outcome, watch, direct)
    except asyncio.CancelledError:
        if "abandoned" not in trail.notes:
            raise
    finally:
        exchange.on_hangup = None


async def _reply(exchange: Exchange, call: Call, outcome: Awaitable[Answer], watch: RuleWatch, direct: bool) -> None:
    try:
        answer = await outcome
    except Refusal as refusal:
        answer = problem(refusal, call, direct=direct)
    call.trail.runs_on = False
    if isinstance(body := answer.body, bytes):
        lines = [*map(": ".join, answer.headers.items()), f"pillion-call-id: {call.trail.call_id}"]
        if declared_length(answer.headers) != len(body) or not exchange.sent_at_once(answer.status, lines, body):
            await exchange.send(_start(answer, call))
            await exchange.send({"type": "http.response.body", "body": body})
    else:
        try:
            if not exchange.disconnected:
                await exchange.send(_start(answer, call))
                await _stream(exchange, call, answer, body, watch)
        finally:
            exchange.on_hangup = None
            await body.aclose()
    if answer.on_delivered and not exchange.disconnected:
        answer.on_delivered()


def _start(answer: Answer, call: Call) -> dict[str, object]:
    return {"type": "http.response.start", "status": answer.status, "headers": header_lines(answer, call)}


def header_lines(answer: Answer, call: Call) -> list[tuple[bytes, bytes]]:
    lines = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in answer.headers.items()]
    lines.append((b"pillion-call-id", call.trail.call_id.encode()))
    return lines


def raw_head(answer: Answer, call: Call, reason: str) -> bytes:
    """For a connection that has been taken over from the HTTP server."""
    status_line = f"HTTP/1.1 {answer.status} {reason}".encode()
    return b"\r\n".join([status_line, *map(b": ".join, header_lines(answer, call)), b"", b""])


async def _stream(exchange: Exchange, call: Call, answer: Answer, body: Stream, watch: RuleWatch) -> None:
    tail = b"\n\n"
    try:
        async with watch.cutting():
            async for chunk in body:
                tail = chunk[-4:] or tail
                await exchange.send({"type": "http.response.body", "body": chunk, "more_body": True})
    except Refusal as refusal:
        takes_an_event = "content-length" not in answer.headers and "content-encoding" not in answer.headers
        if takes_an_event and MediaType.of(answer.headers).is_event_stream:
            event = error_event(refusal, call.trail.call_id)
            if not tail.endswith((b"\n\n", b"\r\n\r\n")):  # the cut came within an event
                event = b"\n\n" + event
            await exchange.send({"type": "http.response.body", "body": event, "more_body": True})
        exchange.abort()
    else:
        await exchange.send({"type": "http.response.body"})
