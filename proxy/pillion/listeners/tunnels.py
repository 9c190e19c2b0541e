"""CONNECT. A tunnel is opened, and each request inside it judged, unless a rule passes its host through."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable
from contextlib import closing, suppress

from pillion.core.call import Call
from pillion.core.caller import Credentials
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.certificates import Authority, note_server_name, server_name_of
from pillion.listeners.exchange import OpenedTunnel
from pillion.listeners.problems import problem
from pillion.listeners.protocol import MAX_HEAD, Http1Exchange
from pillion.listeners.replies import raw_head
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.protocols.http.upgrades import Tunnel
from pillion.wire.stream import Chunks, Stream, discard

# Most clients show nothing of a refused CONNECT but its status line.
_REASONS = {Code.UNKNOWN_AGENT: "Proxy Authentication Required (Pillion: check the agent and token in HTTPS_PROXY)"}
_PIECE = 64 * 1024

logger = logging.getLogger(__name__)


async def connect(exchange: Http1Exchange, call: HttpCall, pipeline: Pipeline, authority: Authority) -> None:
    if exchange.disconnected:
        return
    url = call.operation.url
    if not _is_opened(call, pipeline):
        reader, writer = exchange.connection.take_over()
        from_agent = Stream(_from_agent(reader, url.host))
        tunnel = call.doing(Tunnel(method="CONNECT", url=url, headers=call.operation.headers, body=from_agent))
        await _relay(writer, tunnel, pipeline.handle(tunnel))
        return
    assert isinstance(call.caller, Credentials)
    try:
        await exchange.connection.open_tunnel(OpenedTunnel(url, call.caller), authority.context_for(url.host))
    except ConnectionError:
        host = pipeline.recorder.redactor.text(url.host)
        logger.warning("an agent gave up on a tunnel; does it trust Pillion's CA bundle?", extra={"host": host})


def _is_opened(call: HttpCall, pipeline: Pipeline) -> bool:
    try:
        agent = pipeline.identities.agent(call.caller)
    except Refusal:
        return False
    return not call.fault and not pipeline.policy.matcher.passthrough(agent, call.operation.url)


async def _relay(writer: asyncio.StreamWriter, call: Call, outcome: Awaitable[Result]) -> None:
    with closing(writer), suppress(OSError, RuntimeError):
        try:
            response, reason = await outcome, "Connection established"

        except Refusal as refusal:
            response, reason = problem(refusal, call), _REASONS.get(refusal.code, f"Pillion: {refusal.code}")
            response.headers["connection"] = "close"
        try:
            writer.write(raw_head(response, call, reason))
            with suppress(Refusal):
                async for chunk in Stream.of(response.body):
                    writer.write(chunk)
                    await writer.drain()
        finally:
            await discard(response.body)


async def _from_agent(reader: asyncio.StreamReader, host: str) -> Chunks:
    """Relays the agent's side of a tunnel, after checking its TLS server name.

    Behind a shared address, another TLS server name would reach another site than the rule's.
    """
    first = await reader.read(_PIECE)
    if first.startswith(b"\x16"):
        while (
            (name := _server_name_in(first)) is None and len(first) < MAX_HEAD and (more := await reader.read(_PIECE))
        ):
            first += more
        if name not in ("", host):
            raise Refusal(Code.BAD_REQUEST, "The TLS server name is not that of the tunnel.")
    yield first
    while chunk := await reader.read(_PIECE):
        yield chunk


def _server_name_in(hello: bytes) -> str | None:
    """Reads the server name from a ClientHello.

    None until the ClientHello is whole. OpenSSL reads it, in a handshake that goes no further.
    """
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = note_server_name
    handshake = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    incoming.write(hello)
    try:
        handshake.do_handshake()
    except ssl.SSLWantReadError:
        return None
    except ssl.SSLError as error:
        if error.reason not in ("NO_SHARED_CIPHER", "NO_SUITABLE_SIGNATURE_ALGORITHM"):  # for want of a certificate
            return "unreadable.invalid"
    return (server_name_of(handshake) or "").lower().removesuffix(".")
