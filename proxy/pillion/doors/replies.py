"""Writes what came of a call to its agent."""

from collections.abc import Awaitable

from pillion.call import Answer, Call
from pillion.doors.problems import error_event, problem
from pillion.doors.protocol import Exchange
from pillion.refusal import Refusal
from pillion.wire.headers import MediaType
from pillion.wire.stream import Stream


async def reply(exchange: Exchange, call: Call, outcome: Awaitable[Answer], *, direct: bool = False) -> None:
    try:
        answer = await outcome
    except Refusal as refusal:
        answer = problem(refusal, call, direct=direct)
    start = {"type": "http.response.start", "status": answer.status, "headers": header_lines(answer, call)}
    if isinstance(answer.body, bytes):
        await exchange.send(start)
        await exchange.send({"type": "http.response.body", "body": answer.body})
    else:
        try:
            await exchange.send(start)
            async with exchange.until_hangup():
                await _stream(exchange, call, answer, answer.body)
        finally:
            await answer.body.aclose()
    if answer.on_given and not exchange.disconnected:
        answer.on_given()


def header_lines(answer: Answer, call: Call) -> list[tuple[bytes, bytes]]:
    lines = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in answer.headers.items()]
    lines.append((b"pillion-call-id", call.trail.call_id.encode()))
    return lines


async def _stream(exchange: Exchange, call: Call, answer: Answer, body: Stream) -> None:
    tail = b"\n\n"
    try:
        async for chunk in body:
            tail = chunk[-4:] or tail
            await exchange.send({"type": "http.response.body", "body": chunk, "more_body": True})
    except Refusal as refusal:
        takes_an_event = "content-length" not in answer.headers and "content-encoding" not in answer.headers
        if takes_an_event and MediaType.of(answer.headers).is_event_stream:
            event = b"\n\n" * (not tail.endswith((b"\n\n", b"\r\n\r\n"))) + error_event(refusal, call.trail.call_id)
            await exchange.send({"type": "http.response.body", "body": event, "more_body": True})
        exchange.abort()
    else:
        await exchange.send({"type": "http.response.body"})
