"""A tunnel that is not opened: bytes go both ways unread."""

import asyncio
import base64
import ssl
from contextlib import suppress
from dataclasses import replace

from yarl import URL

from pillion.call import Answer, Call, Effect
from pillion.connectors.dialling import CheckedResolver
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.policy.addresses import Reach
from pillion.policy.capability import Timeout
from pillion.refusal import Refusal
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream


async def pass_through(call: Call, reach: Reach, timeout: Timeout, forwarder: Forwarder) -> Answer:
    proxy = forwarder.egress.proxy_for(call.url)
    failures = Failures(call.url.authority, Effect.READ)
    try:
        async with asyncio.timeout(timeout.connect):
            resolver = CheckedResolver(reach, forwarder.own)
            reader, writer = await (
                _through(proxy, call, resolver, forwarder.trust) if proxy else _connect(call, resolver)
            )
    except TimeoutError:
        raise failures.slow_to_connect(timeout.connect) from None
    except (OSError, EOFError, asyncio.LimitOverrunError):
        raise failures.unreachable("it refused the connection, or its name does not resolve") from None

    async def outbound() -> None:
        try:
            with suppress(OSError):
                async for chunk in call.body if isinstance(call.body, Stream) else Stream.of(call.body):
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
        writer.close()

    return Answer(200, Headers(), Stream(inbound(), close))


async def _connect(call: Call, resolver: CheckedResolver) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in await resolver.resolve(call.url.host, call.url.port):
        with suppress(OSError):
            return await asyncio.open_connection(address["host"], call.url.port)
    raise ConnectionError


async def _through(
    proxy: URL, call: Call, resolver: CheckedResolver, trust: ssl.SSLContext
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    await resolver.check_for_a_proxy(call.url)
    target = replace(call.url, scheme="").authority
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.user:
        credentials = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {credentials}")
    reader, writer = await asyncio.open_connection(
        proxy.host, proxy.port, ssl=trust if proxy.scheme == "https" else None
    )
    writer.write("\r\n".join([*lines, "", ""]).encode())
    if not (status := (await reader.readuntil(b"\r\n\r\n"))[9:12]).startswith(b"2"):
        writer.close()
        cause = f"the upstream proxy answered {status.decode() if status.isdigit() else 'wrongly'}"
        raise Failures(call.url.authority, Effect.READ).unreachable(cause)
    return reader, writer
