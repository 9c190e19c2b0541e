"""Relays a passthrough tunnel in both directions, without reading it."""

import asyncio
from contextlib import suppress

from pillion.connectors.dialer import Dialer
from pillion.connectors.failures import Failures
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import Timeout
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream


async def pass_through(call: HttpRequest, reach: AddressScope, timeout: Timeout, dialer: Dialer) -> Result:
    failures = Failures(call.url.authority, Effect.READ)
    link = await dialer.dial(call.url, reach, timeout.connect, failures, raw=True)
    reader, writer = link.reader, link.writer

    async def outbound() -> None:
        try:
            with suppress(OSError):
                async for chunk in Stream.of(call.body):
                    writer.write(chunk)
                    await writer.drain()
                if writer.can_write_eof() and not writer.is_closing():
                    writer.write_eof()
        except Refusal as refusal:
            reader.set_exception(refusal)

    async def inbound() -> Chunks:
        sender = asyncio.create_task(outbound())
        try:
            with suppress(OSError):
                while chunk := await reader.read(64 * 1024):
                    yield chunk
        finally:
            sender.cancel()

    async def close() -> None:
        link.close()

    return HttpResponse(200, Headers(), Stream(inbound(), close))
