"""Sends an HTTP call as it is: no cookies, redirects, default headers, decompression, re-quoting or silent retries."""

import re
import ssl
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pillion.connectors.connection import Broken, Connection
from pillion.connectors.dialer import Dialer
from pillion.connectors.egress import Proxy
from pillion.connectors.failures import Failures
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import Timeout
from pillion.policy.listen import Listen
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.http.upgrades import WebSocketUpgrade
from pillion.wire.headers import MediaType, declared_length, edited, end_to_end
from pillion.wire.stream import Chunks, Stream
from pillion.wire.url import Url
from pillion.wire.values import replace

if TYPE_CHECKING:
    from pillion.connectors.http2.client import ClientSession, Http2Exchange

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_READ_WHOLE_UP_TO = 256 * 1024
_IDLE_FOR_GET = 15
# Any other call could race the upstream's closing of an idle connection, and then look as if it might have run.
_IDLE_OTHERWISE = 0.5
_SIGNS_IN_THE_CONNECTION = re.compile(r"\s*(?:ntlm|negotiate|nego2|kerberos)\b", re.IGNORECASE)  # RFC 4559 §6
_NOT_HTTP = "closed the connection, or sent a response that is not valid HTTP"


class Forwarder:
    def __init__(self, trust: Callable[[], ssl.SSLContext], own: tuple[Listen, ...]) -> None:
        self.dialer = Dialer(trust, own)
        # By reach too, so that no call rides a connection that its own rule could not have opened. The freshest last.
        self._idle: dict[object, list[Connection]] = {}
        self._sessions: dict[object, list[ClientSession]] = {}

    async def send(
        self,
        call: HttpRequest,
        effect: Effect,
        reach: AddressScope,
        timeout: Timeout,
        owner: str = "",
        *,
        pooled: bool = True,
    ) -> Result:
        """Sends a request. A connection is reused only for the same `owner`, since an upstream may tie state to it."""
        url, egress = call.url, self.dialer.egress
        proxy, identity = egress.proxy_for(url), egress.identities and egress.identity_for(url)
        failures, (head, length) = Failures(url.authority, effect), _head(call, proxy)
        caller = owner, _signs_in(call)
        offers_http2 = call.is_http2 and not caller[1]
        route = reach.allowed, url.scheme, url.host, url.port, proxy, identity, caller, offers_http2
        may_repeat = effect is Effect.READ and call.method in ("GET", "HEAD") and isinstance(call.body, bytes)
        idle_for = _IDLE_FOR_GET if may_repeat else _IDLE_OTHERWISE
        idle = self._take(route, idle_for) or (offers_http2 and self._join(route, idle_for)) if pooled else None
        connection = idle or await (
            self._negotiate(route, url, reach, timeout, failures)
            if offers_http2
            else self._connect(url, reach, timeout, failures)
        )
        try:
            if isinstance(connection, Connection):
                await connection.ask(call.method, head, call.body, length, timeout.read)
            else:
                await connection.ask(call, length, timeout.read)
            return await self._reply(connection, route, call, timeout, failures)
        except BaseException as error:
            connection.close()
            may_repeat = may_repeat or (connection.was_not_processed and isinstance(call.body, bytes))
            if not (idle and may_repeat and isinstance(error, Broken) and not connection.has_heard):
                if connection.was_not_processed and isinstance(error, Broken):
                    raise failures.unreachable("it takes no more requests on its connection") from None
                raise _refusal(error, failures, timeout.read) from None
        # It had been closed while it was idle.
        return await self.send(call, effect, reach, timeout, owner, pooled=False)

    async def upgrade(self, call: WebSocketUpgrade, reach: AddressScope, timeout: Timeout, max_message: int) -> Result:
        """Sends a WebSocket handshake. Any response but 101 goes back to the agent."""
        from pillion.connectors.websockets import Handshake  # few sidecars need wsproto

        failures, handshake = Failures(call.url.authority, Effect.READ), Handshake()
        asking = replace(call, headers=edited(call.headers, put=handshake.headers), body=b"")
        head, _ = _head(asking, self.dialer.egress.proxy_for(call.url))
        connection = await self._connect(call.url, reach, timeout, failures)
        try:
            await connection.ask("GET", head, b"", 0, timeout.read)
            if connection.status == 101:
                return handshake.relayed(connection, call.outgoing, max_message, failures)
            return await self._reply(connection, None, call, timeout, failures)
        except BaseException as error:
            connection.close()
            raise _refusal(error, failures, timeout.read) from None

    def close_idle(self, older_than: float = _IDLE_FOR_GET) -> None:
        for route, connections in list(self._idle.items()):
            for connection in connections:
                if time.monotonic() - connection.idle_since >= older_than:
                    connection.close()
            connections[:] = [each for each in connections if each.is_open]
            if not connections:
                del self._idle[route]
        for route, sessions in list(self._sessions.items()):
            for session in sessions:
                if not session.streams and time.monotonic() - session.idle_since >= older_than:
                    session.close()
            sessions[:] = [each for each in sessions if each.is_open]
            if not sessions:
                del self._sessions[route]

    def _join(self, route: object, idle_for: float) -> "Http2Exchange | None":
        from pillion.connectors.http2.client import Http2Exchange

        since = time.monotonic() - idle_for
        usable = (each for each in self._sessions.get(route, ()) if each.streams or each.idle_since > since)
        return next((Http2Exchange(each) for each in usable if each.has_a_free_stream), None)

    async def _negotiate(
        self, route: object, url: Url, reach: AddressScope, timeout: Timeout, failures: Failures
    ) -> "Connection | Http2Exchange":
        """Connects with HTTP/2 if the upstream has it, and else with HTTP/1.1."""
        from pillion.connectors.http2.client import ClientSession, Http2Exchange

        link = await self.dialer.dial(url, reach, timeout.connect, failures, http2=True)
        if url.scheme == "https" and link.writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            return _checked(Connection(link), failures)
        session = ClientSession(link)
        try:
            if await session.is_answered(timeout.connect):
                self._sessions.setdefault(route, []).append(session)
                return Http2Exchange(session)
        except BaseException:
            session.close()
            raise
        session.close()
        return await self._connect(url, reach, timeout, failures)

    async def _connect(self, url: Url, reach: AddressScope, timeout: Timeout, failures: Failures) -> Connection:
        return _checked(Connection(await self.dialer.dial(url, reach, timeout.connect, failures)), failures)

    def _take(self, route: object, idle_for: float) -> Connection | None:
        connections, since = self._idle.get(route), time.monotonic() - idle_for
        while connections and connections[-1].idle_since > since:
            if (connection := connections.pop()).is_open:
                return connection
        return None

    def _release(self, connection: "Connection | Http2Exchange", route: object) -> None:
        if route and isinstance(connection, Connection) and connection.is_reusable:
            connection.idle_since = time.monotonic()
            self._idle.setdefault(route, []).append(connection)
        else:
            connection.close()

    async def _reply(
        self,
        connection: "Connection | Http2Exchange",
        route: object,
        call: HttpRequest,
        timeout: Timeout,
        failures: Failures,
    ) -> Result:
        status, headers = connection.status, end_to_end(connection.headers)
        if status != 401 and _signs_in(call):  # the handshake is over, and the connection now is that user's
            route = None
        if status == 407 and call.url.scheme == "http" and self.dialer.egress.proxy_for(call.url):
            raise failures.unreachable("the upstream proxy answered 407")
        if not 200 <= status < 600 or _has_control("".join(headers.values())):
            raise failures.broken(f"answered {status}, with a status or a header that cannot be passed on")
        if connection.has_ended:
            body = connection.take()
            self._release(connection, route)
            return HttpResponse(status, headers, body, trailers=connection.trailers)
        seconds, key = timeout.read, "timeout.read"
        if (media := MediaType.of(headers)).is_event_stream or media.is_grpc:
            seconds, key = timeout.between_events, "timeout.read, or timeout.idle"
        elif (declared_length(headers) or _READ_WHOLE_UP_TO + 1) <= _READ_WHOLE_UP_TO:
            whole = bytearray()
            while chunk := await connection.read(seconds):
                whole += chunk
            self._release(connection, route)
            return HttpResponse(status, headers, bytes(whole), trailers=connection.trailers)

        async def chunks() -> Chunks:
            try:
                while chunk := await connection.read(seconds):
                    yield chunk
            except Exception as error:
                raise _refusal(error, failures, seconds, key, "broke off its response") from None

        async def close() -> None:
            self._release(connection, route)

        return HttpResponse(status, headers, Stream(chunks(), close), trailers=connection.trailers)


def _checked(connection: Connection, failures: Failures) -> Connection:
    if not connection.is_open:
        connection.close()
        raise failures.unreachable("it closed the connection at once")
    return connection


def _signs_in(call: HttpRequest) -> bool:
    return any(map(_SIGNS_IN_THE_CONNECTION.match, call.headers.getall("authorization", ())))


def _head(call: HttpRequest, proxy: Proxy | None) -> tuple[bytes, int | None]:
    """Builds the request's line and headers, and its body's length unless that goes in chunks."""
    url, headers, body = call.url, call.headers, call.body
    target = url.path if url.query is None else f"{url.path}?{url.query}"
    proxy = proxy if url.scheme == "http" else None  # in a tunnel, the request is the upstream's to read
    length = len(body) if isinstance(body, bytes) else declared_length(headers)
    if length is None:
        headers = edited(headers, drop=["content-length"], put={"Transfer-Encoding": "chunked"})
    elif length or call.method not in ("GET", "HEAD", "OPTIONS") or "content-length" in headers:
        is_true = headers.getall("content-length", ()) == [str(length)]
        headers = headers if is_true else edited(headers, put={"Content-Length": str(length)})
    lines = [f"{call.method} {url.origin if proxy else ''}{target} HTTP/1.1", f"Host: {url.authority}"]
    lines += map(": ".join, headers.items())
    lines += proxy.headers if proxy else ()
    if " " in target or _has_control("".join(lines)):
        raise Refusal(Code.BAD_REQUEST, "Nothing was sent: a header or the URL holds a control character.")
    return ("\r\n".join(lines) + "\r\n\r\n").encode(errors="surrogateescape"), length


def _has_control(text: str) -> bool:
    return not text.isprintable() and bool(_CONTROL.search(text))


def _refusal(
    error: BaseException, failures: Failures, seconds: float, key: str = "timeout.read", cause: str = _NOT_HTTP
) -> BaseException:
    if isinstance(error, TimeoutError):
        return failures.silent(seconds, key)
    if isinstance(error, Refusal) and not error.blames_upstream:  # raised by the agent's own body, while it streamed
        error.sent = True
    return failures.broken(cause) if isinstance(error, Broken) else error
