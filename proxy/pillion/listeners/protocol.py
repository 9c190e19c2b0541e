"""Extends uvicorn's HTTP/1.1 protocol with what a proxy needs. No other file depends on uvicorn's internals.

The stock class drops the authority of an absolute URL, cannot CONNECT, sets no bound on a request's head, and
answers what it cannot parse by itself. Here every request, readable or not, reaches the application.
"""

import asyncio
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from pillion.core.refusal import Code, Refusal
from pillion.listeners.certificates import server_name_of
from pillion.listeners.crowding import CROWD
from pillion.listeners.exchange import IDLE_SECONDS, OpenedTunnel
from pillion.wire.headers import Headers
from pillion.wire.url import Url

MAX_HEAD = 64 * 1024
_LINGER_SECONDS = 5
_AT_ONCE = 64 * 1024
_TLS_HANDSHAKE = b"\x16"
_HEAD_TOO_LARGE = f"A request's line and headers take at most {MAX_HEAD:,} bytes."


class _Lingering:
    """Closing a socket with unread bytes resets it, and the client may then never see its refusal."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.write, self.is_closing = transport.write, transport.is_closing

    def close(self) -> None:
        if self._transport.can_write_eof() and not self._transport.is_closing():
            self._transport.write_eof()
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.close)


class Http1Exchange(RequestResponseCycle):
    connection: "ProxyProtocol"
    target: str
    wants_websocket = False
    fault: Refusal | None = None
    on_hangup: Callable[[], object] | None = None
    trailers: Callable[[], Headers] | None = None
    _unframed = False

    async def run_asgi(self, app: Any) -> None:
        scope: Any = self.scope
        scope["exchange"] = self
        await super().run_asgi(app)
        del scope["exchange"]  # or each request would wait for the cycle collector

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            if self.more_body or self.fault:
                self.transport = _Lingering(self.transport)  # type: ignore[assignment]
                # RFC 9110 §10.1.1: the next bytes could be the body that was not asked for, or a new request.
                self.keep_alive = self.keep_alive and not self.waiting_for_100_continue
            if self.scope["http_version"] == "1.0":
                self.chunked_encoding = False
            self._unframed = self.chunked_encoding is False or message["status"] in (204, 304)
        elif self._unframed:
            self.expected_content_length = len(message.get("body", b""))
        await super().send(message)

    def sent_at_once(self, status: int, lines: list[str], body: bytes) -> bool:
        """Sends the usual response, whose `lines` give its length, in one write. Any other is left for `send`."""
        is_unusual = self.more_body or self.disconnected or self.flow.write_paused or self.scope["method"] == "HEAD"
        if is_unusual or not self.keep_alive or len(body) > _AT_ONCE or not "".join(lines).isprintable():
            return False
        self.response_started = self.response_complete = True
        self.transport.write(b"%s%s\r\n\r\n%s" % (STATUS_LINE[status], "\r\n".join(lines).encode(), body))
        self.message_event.set()
        self.on_response()
        return True

    async def receive(self) -> Any:
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS if self.more_body else None):
                if not self.fault:
                    return await super().receive()
        self.keep_alive = False
        return {"type": "http.disconnect"}

    @property
    def tunnel(self) -> OpenedTunnel | None:
        return self.connection.tunnel

    def abort(self) -> None:
        self.disconnected = True
        transport = self.connection.transport
        if self._unframed and not transport.is_closing():  # without chunks, only a reset tells a cut from an end
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()
        else:
            transport.close()

    def hung_up(self) -> None:
        if not self.response_complete:
            self.disconnected = True
            self.message_event.set()
            if self.on_hangup:
                self.on_hangup()


class ProxyProtocol(HttpToolsProtocol):
    cycle: Http1Exchange
    tunnel: OpenedTunnel | None = None
    _serving: Http1Exchange | None = None  # `cycle` is the one being read, which is a later one if the client pipelines
    _unparsed = 0
    _reading_body = False
    _parsing = True
    _early = b""  # what came after a CONNECT or an upgrade, or before TLS was quite up

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(IDLE_SECONDS, self.timeout_keep_alive_handler)
        self._heard_at = time.monotonic()
        CROWD.join(self, transport, self._silent_since)

    def _silent_since(self) -> float | None:
        cycle = self._serving
        is_owed_a_request = not cycle or cycle.response_complete or (cycle.more_body and not cycle.response_started)
        return self._heard_at if is_owed_a_request and not self.transport.get_write_buffer_size() else None

    def connection_lost(self, exc: Exception | None) -> None:
        CROWD.leave(self)
        self._unset_keepalive_if_required()
        if self._serving:
            self._serving.hung_up()
        if self.transport:
            super().connection_lost(exc)
        if self.tunnel and self.cycle and self.cycle.response_complete:  # a cycle would keep the buffers of TLS
            self._serving = self.cycle = None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        if not self.transport:
            self._early += data
        elif not self.cycle and data.startswith(b"PRI * HTTP/2") and getattr(self.config.app, "speaks_http2", False):
            from pillion.listeners.http2 import Http2Server

            self._unset_keepalive_if_required()
            self._hand_to(server := Http2Server(self))
            server.data_received(data)
        elif self._parsing:
            self._unparsed += len(data)
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self._after_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                self._fail(Code.BAD_REQUEST, f"This is not a valid HTTP/1.1 request ({error}).")
            if self._unparsed > MAX_HEAD:
                self._fail(Code.TOO_LARGE, _HEAD_TOO_LARGE)

    def on_headers_complete(self) -> None:
        self.scope["method"] = self.parser.get_method().decode()
        self.scope["http_version"] = self.parser.get_http_version()
        self._unparsed = len(self.url) + sum([len(name) + len(value) for name, value in self.headers])
        if self._parsing and self._unparsed > MAX_HEAD:
            self._fail(Code.TOO_LARGE, _HEAD_TOO_LARGE)
        elif self._parsing and (not self.parser.should_upgrade() or self._leaves_http()):
            self._reading_body, self._unparsed = True, 0
            self._begin(keep_alive=self.scope["http_version"] == "1.1" and self.parser.should_keep_alive())
            self.cycle.wants_websocket = self.scope["method"] == "GET" and self.parser.should_upgrade()
            self.headers = []  # trailers land here, and go no further

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self._reading_body:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._reading_body:
            self._reading_body, self._unparsed, self.url = False, 0, b""
            super().on_message_complete()

    def _leaves_http(self) -> bool:
        return self.scope["method"] == "CONNECT" or (self.scope["method"], self._get_upgrade()) == ("GET", b"websocket")

    def _after_upgrade(self, rest: bytes) -> None:
        if not self.headers:  # its exchange has begun, and decides what the rest is
            self._parsing, self._early, self.cycle.keep_alive = False, rest, False
            self.flow.pause_reading()
            return
        # An offer such as h2c is declined by ignoring it, but the parser has already skipped the body.
        lines = [b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser, self._unparsed = httptools.HttpRequestParser(self), 0
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _fail(self, code: Code, detail: str) -> None:
        if not self._parsing:
            return
        if not self._reading_body:
            if not getattr(self, "url", b""):
                self.on_message_begin()
            self.scope.setdefault("method", "GET")
            self._begin(keep_alive=False)
        self._parsing = self._reading_body = self.cycle.keep_alive = False
        self.cycle.fault = Refusal(code, detail)
        self.cycle.message_event.set()
        if self.cycle.response_complete:
            self.transport.close()

    def _begin(self, *, keep_alive: bool) -> None:
        self._unset_keepalive_if_required()
        earlier = self.cycle
        self.cycle = Http1Exchange(
            self.scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            access_log=False,
            default_headers=[],
            message_event=asyncio.Event(),
            expect_100_continue=self.expect_100_continue,
            keep_alive=keep_alive,
            on_response=self.on_response_complete,
        )
        self.cycle.connection, self.cycle.target = self, self.url.decode(errors="surrogateescape")
        path, _, self.scope["query_string"] = self.url.partition(b"?")
        self.scope["path"] = unquote(path.decode("latin-1"))
        if earlier is None or earlier.response_complete:
            self._start_asgi_task(self.cycle, self.app)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._serving = cycle
        super()._start_asgi_task(cycle, app)

    def take_over(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Returns the raw connection, after a CONNECT or a WebSocket upgrade."""
        reader = asyncio.StreamReader()
        streams = asyncio.StreamReaderProtocol(reader)
        reader.feed_data(self._early)
        if self.transport.is_closing():
            streams.connection_lost(None)
        else:
            self._hand_to(streams)
        self.cycle.disconnected = True
        return reader, asyncio.StreamWriter(self.transport, streams, reader, self.loop)

    async def open_tunnel(self, tunnel: OpenedTunnel, tls: ssl.SSLContext) -> None:
        """Accepts a CONNECT, and serves what comes inside it: TLS as the origin, or plain HTTP."""
        inner = ProxyProtocol(self.config, self.server_state, self.app_state)
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                self.transport.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                self.cycle.response_started = self.cycle.response_complete = True
                if self._early or not await self._speaks_tls(tunnel.origin):
                    inner.tunnel = replace(tunnel, origin=replace(tunnel.origin, scheme="http"))
                    inner._early = self._early
                    self._hand_to(inner)
                else:
                    self.connections.discard(self)
                    secured: Any = await self.loop.start_tls(self.transport, inner, tls, server_side=True)
                    inner.tunnel = replace(tunnel, server_name=server_name_of(secured.get_extra_info("ssl_object")))
                    inner.connection_made(secured)
        except (OSError, RuntimeError):  # uvloop's word for a transport that has closed
            self.transport.close()
            raise ConnectionError from None
        finally:
            CROWD.leave(self)
        inner.data_received(inner._early)

    def _hand_to(self, successor: asyncio.Protocol) -> None:
        CROWD.leave(self)
        self.connections.discard(self)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        self.flow.resume_reading()

    async def _speaks_tls(self, origin: Url) -> bool:
        """Reports whether the client starts TLS in the tunnel.

        Where the listener has TLS of its own, the next byte cannot be seen, and the port must tell.
        """
        return origin.port != 80 if self.scheme == "https" else await self._peek() == _TLS_HANDSHAKE

    async def _peek(self) -> bytes:
        """Returns the next byte, left in the socket for TLS to read."""
        readable = self.cycle.message_event  # which a lost connection sets too
        readable.clear()
        with socket.socket(fileno=socket.dup(self.transport.get_extra_info("socket").fileno())) as twin:
            self.loop.add_reader(twin.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                self.loop.remove_reader(twin.fileno())
            return twin.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
