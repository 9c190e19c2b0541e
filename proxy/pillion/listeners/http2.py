"""Serves an agent over HTTP/2. Each stream is an exchange for the same application that serves HTTP/1.1."""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from h2 import events
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from pillion.connectors.connection import Broken
from pillion.connectors.http2.session import MAX_STREAMS, Fields, Http2Stream, Session
from pillion.core.refusal import Code, Refusal
from pillion.listeners.crowding import CROWD
from pillion.listeners.exchange import IDLE_SECONDS
from pillion.listeners.protocol import ProxyProtocol
from pillion.wire.headers import Headers

_WINDOW = 128 * 1024
_MAX_RESETS, _RESETS_WITHIN = 500, 10  # a client could otherwise start any number of calls, and reset each at once
# These go into an HTTP/1.1 request if the upstream has no HTTP/2, where a space or a colon would make another request.
_METHOD = re.compile(rb"[A-Z][A-Z-]{0,23}")
_NAME = re.compile(rb"[a-z0-9!#$%&'*+.^_`|~-]+")

logger = logging.getLogger(__name__)


class Http2Server(Session):
    def __init__(self, first: ProxyProtocol) -> None:
        """Takes over from the protocol that has seen the connection's preface."""
        super().__init__(is_client=False, window=_WINDOW)
        self.tunnel, self._app, self._state = first.tunnel, first.app, first.server_state
        self.about = {"client": first.client, "server": first.server, "scheme": first.scheme, "http_version": "2"}
        self._resets = deque[float](maxlen=_MAX_RESETS)
        self._state.connections.add(self)  # type: ignore[arg-type]
        self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close_if_idle)
        CROWD.join(self, first.transport, lambda: None if self.streams else self.idle_since)

    def connection_lost(self, exc: Exception | None) -> None:
        CROWD.leave(self)
        self._timer.cancel()
        self._state.connections.discard(self)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Takes no more streams, and closes once those in progress have ended."""
        self.takes_streams = False
        if self.streams:  # h2 would send nothing more after its own GOAWAY
            self.transport.write(GoAwayFrame(0, self.h2.highest_inbound_stream_id).serialize())
        self.stream_closed()

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._begin(event)
        elif isinstance(event, events.StreamReset):
            self._resets.append(now := time.monotonic())
            if len(self._resets) == _MAX_RESETS and now - self._resets[0] < _RESETS_WITHIN:
                self.close(ErrorCodes.ENHANCE_YOUR_CALM)
        super().handle(event)

    def _begin(self, event: events.RequestReceived) -> None:
        # A write runs on after its stream is reset, and counts until it ends.
        has_room = self.takes_streams and len(self.streams) < MAX_STREAMS
        self.streams[event.stream_id] = stream = Http2Stream(self, event.stream_id)
        if not has_room:
            stream.close(ErrorCodes.REFUSED_STREAM)
            return
        exchange = Http2Exchange(self, stream, [(each[0], each[1]) for each in event.headers], not event.stream_ended)
        self._state.tasks.add(task := asyncio.create_task(self._serve(exchange, stream)))
        task.add_done_callback(self._state.tasks.discard)

    async def _serve(self, exchange: "Http2Exchange", stream: Http2Stream) -> None:
        try:
            if not stream.error:
                await self._app({"exchange": exchange}, exchange.receive, exchange.send)
        except Exception:
            logger.exception("an HTTP/2 request failed")
        finally:
            stream.close(ErrorCodes.NO_ERROR if stream.has_sent_all else ErrorCodes.INTERNAL_ERROR)

    def _close_if_idle(self) -> None:
        if not self.streams and time.monotonic() - self.idle_since >= IDLE_SECONDS:
            self.close()
        else:
            self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS / 5, self._close_if_idle)


class Http2Exchange:
    def __init__(self, server: Http2Server, stream: Http2Stream, fields: Fields, has_a_body: bool) -> None:
        pseudo = {name: value for name, value in fields if name.startswith(b":")}
        headers = [each for each in fields if each[0] not in pseudo]
        given, method = dict(headers), pseudo[b":method"]
        self.fault: Refusal | None = None
        if method == b"CONNECT" or not _METHOD.fullmatch(method) or not all(map(_NAME.fullmatch, given)):
            self.fault = Refusal(Code.BAD_REQUEST, "This method or a header's name is not valid over HTTP/2.")
            method, headers = b"GET", [each for each in headers if _NAME.fullmatch(each[0])]
        host = given.get(b"host") or pseudo.get(b":authority", b"")
        headers += [(b"host", host)] * (b"host" not in given)
        headers += [(b"transfer-encoding", b"chunked")] * (has_a_body and b"content-length" not in given)
        is_for_a_proxy = not server.tunnel and b"proxy-authorization" in given
        target = (pseudo.get(b":scheme", b"") + b"://" + host) * is_for_a_proxy + pseudo.get(b":path", b"/")
        self.target, self.tunnel = target.decode(errors="surrogateescape"), server.tunnel
        self.scope = server.about | {"method": method.decode(), "headers": headers}
        self.disconnected = False
        self.on_hangup: Callable[[], object] | None = None
        self.trailers: Callable[[], Headers] | None = None
        self._stream, stream.on_failure = stream, self._hung_up
        self._owes_a_continue = given.get(b"expect", b"").lower() == b"100-continue"
        # A gRPC stream may be quiet for long. Its rule's timeout bounds that.
        self._patience = None if given.get(b"content-type", b"").startswith(b"application/grpc") else IDLE_SECONDS

    async def receive(self) -> Any:
        stream = self._stream
        with suppress(Broken, TimeoutError):
            if self._owes_a_continue:
                self._owes_a_continue = False
                stream.send_head([(b":status", b"100")])
            async with asyncio.timeout(self._patience):
                while not (stream.received or stream.has_ended or stream.error):
                    stream.news.clear()
                    await stream.news.wait()
            if stream.has_ended or not stream.error:
                return {"type": "http.request", "body": stream.take(), "more_body": not stream.has_ended}
        return {"type": "http.disconnect"}

    async def send(self, message: Any) -> None:
        try:
            if message["type"] == "http.response.start":
                self._owes_a_continue = False
                self._stream.send_head([(b":status", b"%d" % message["status"]), *message["headers"]])
                return
            is_last, body = not message.get("more_body"), message.get("body", b"") * (self.scope["method"] != "HEAD")
            trailers = self.trailers() if is_last and self.trailers else None
            await self._stream.send_data(body, IDLE_SECONDS, end=is_last and not trailers)
            if trailers:
                fields = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in trailers.items()]
                self._stream.send_head(fields, end=True)
        except (Broken, TimeoutError, Refusal):
            self._stream.fail(Broken())

    def sent_at_once(self, status: int, lines: list[str], body: bytes) -> bool:
        return False

    def abort(self) -> None:
        self.disconnected = True  # the stream is reset when the application returns

    def _hung_up(self) -> None:
        if not self._stream.has_sent_all:
            self.disconnected = True
            if self.on_hangup:
                self.on_hangup()
