"""A tunnel that is not opened: bytes go both ways unread."""

import asyncio
from contextlib import suppress

from pillion.call import Answer, Call, Effect
from pillion.connectors.dialling import CheckedResolver
from pillion.connectors.failures import Failures
from pillion.policy.addresses import Reach
from pillion.policy.capability import Timeout
from pillion.policy.listen import Listen
from pillion.refusal import Refusal
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream


async def pass_through(call: Call, reach: Reach, timeout: Timeout, own: tuple[Listen, ...]) -> Answer:
    failures = Failures(call.url.authority, Effect.READ)
    try:
        async with asyncio.timeout(timeout.connect):
            reader, writer = await _connect(call, CheckedResolver(reach, own))
    except TimeoutError:
        raise failures.slow_to_connect(timeout.connect) from None
    except OSError:
        raise failures.unreachable("it refused the connection, or its name does not resolve") from None

    async def outbound() -> None:
        try:
            with suppress(OSError):
                async for chunk in call.body if isinstance(call.body, Stream) else Stream.of(call.body):
                    writer.write(chunk)
                    await writer.drain()
                if not writer.is_closing():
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
        writer.close()

    return Answer(200, Headers(), Stream(inbound(), close))


async def _connect(call: Call, resolver: CheckedResolver) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in await resolver.resolve(call.url.host, call.url.port):
        with suppress(OSError):
            return await asyncio.open_connection(address["host"], call.url.port)
    raise ConnectionError
