"""Deliveries as server-sent events, with a bound on what waits for a slow reader."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pillion.connectors.connector import Delivery, Invocation
from pillion.connectors.results import jsonable
from pillion.core.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks

MAX_WAITING = 1000
MAX_WAITING_BYTES = 8 * 1024 * 1024
_KEEP_ALIVE = 15


def content_of(body: bytes) -> Any:
    """Decodes a message's body.

    JSON too deep to write again goes as text: left at the head of a queue, it would end every subscription.
    """
    try:
        exact_json.dumps(content := as_document(Headers(), body), depth=2)
    except Unreadable:
        return body.decode(errors="replace")
    return content


def too_slow() -> Refusal:
    detail = f"More than {MAX_WAITING} messages waited for this reader, and some were lost. Subscribe again."
    return Refusal(Code.OVERLOADED, detail)


class Inbox:
    """For a source that pushes, and cannot be told to wait."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[bytes, str] | Exception] = asyncio.Queue()
        self._bytes = 0
        self._failed = False

    def put(self, body: bytes, subject: str) -> None:
        if self._waiting.qsize() >= MAX_WAITING or self._bytes > MAX_WAITING_BYTES:
            self.fail(too_slow())
        elif not self._failed:
            self._bytes += len(body)
            self._waiting.put_nowait((body, subject))

    def fail(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self._waiting.put_nowait(error)

    async def take(self) -> Delivery:
        if isinstance(item := await self._waiting.get(), Exception):
            raise item
        self._bytes -= len(item[0])
        return Delivery(content_of(item[0]), subject=item[1])


async def as_events(
    deliveries: AsyncIterator[Delivery | None], invocation: Invocation, retired: asyncio.Event
) -> Chunks:
    notes, ending = invocation.notes, asyncio.ensure_future(retired.wait())
    waiting: asyncio.Future[Any] = asyncio.ensure_future(anext(deliveries))
    count = 0
    try:
        while not ending.done():
            await asyncio.wait([waiting, ending], timeout=_KEEP_ALIVE, return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done():
                yield b": keep-alive\n\n"
                continue
            delivery, notes["messages"] = waiting.result(), (count := count + 1)
            event = {
                name: jsonable(value)
                for name, value in delivery._asdict().items()
                if value is not None or name == "data"
            }
            id_line = f"id: {delivery.id}\n" if delivery.id and delivery.id.isprintable() else ""
            yield f"{id_line}data: {exact_json.dumps(event)}\n\n".encode()
            waiting = asyncio.ensure_future(anext(deliveries))
        raise Refusal(
            Code.UPSTREAM_FAILED, "The connector has been changed or stopped. Subscribe again.", retryable=True
        )
    finally:
        ending.cancel()
        waiting.cancel()
        await asyncio.gather(ending, waiting, return_exceptions=True)
