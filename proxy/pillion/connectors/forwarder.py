"""Sends an HTTP call as it is: no cookies, redirects, default headers, decompression, re-quoting or silent retries."""

import asyncio
import re
import ssl
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp import ClientMiddlewareType as Middleware
from yarl import URL

from pillion.call import Answer, Body, Call, Effect
from pillion.connectors.dialling import CheckedResolver
from pillion.connectors.egress import Egress
from pillion.connectors.failures import Failures
from pillion.connectors.websockets import Declined, only_upgrades, relayed
from pillion.policy.addresses import Reach
from pillion.policy.capability import Timeout
from pillion.policy.listen import Listen
from pillion.refusal import Refusal
from pillion.wire.headers import MediaType, declared_length, edited, end_to_end
from pillion.wire.stream import Chunks, Stream
from pillion.wire.url import Url

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PIECE = 64 * 1024
_READ_WHOLE_UP_TO = 256 * 1024
_MAX_HEADER = 64 * 1024
_IDLE_FOR_GET = 15
# Any other call could race the upstream's closing of an idle connection, and then look as if it might have run.
_IDLE_OTHERWISE = 0.5


class _Dropped(aiohttp.ClientError):
    """Stands in for the errors after which aiohttp would send a PUT or a DELETE again by itself."""


async def _never_again(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _Dropped from None


@lru_cache(maxsize=64)
def _client_timeout(connect: float, read: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=read, ceil_threshold=float("inf"))


class Forwarder:
    def __init__(self, trust: ssl.SSLContext, own: tuple[Listen, ...]) -> None:
        self.trust = trust
        self.own = own
        self.egress = Egress()
        # One pool for each reach, so that no call rides a connection that its own rule could not have opened.
        self._sessions: dict[tuple[Reach, Middleware | None], aiohttp.ClientSession] = {}

    async def send(self, call: Call, effect: Effect, reach: Reach, timeout: Timeout) -> Answer:
        url = call.url
        reach, route = await self._route(url, reach) if self.egress.proxy or self.egress.identities else (reach, {})
        session = self._session(
            reach, None if effect is Effect.READ and call.method in ("GET", "HEAD") else _never_again
        )
        failures = Failures(url.authority, effect)
        try:
            if isinstance(call.body, bytes) and len(call.body) <= _PIECE:
                response = await _request(session, call, call.body or None, timeout, route)
            else:
                async with asyncio.timeout(None) as stall:  # aiohttp's own timer starts only once the body is out
                    upload = _Upload(call.body, stall, timeout.read)
                    try:
                        response = await _request(session, call, upload, timeout, route)
                    finally:
                        upload.stall = None
            if response.status == 407 and route.get("proxy"):
                response.close()
                raise failures.unreachable("the upstream proxy answered 407")
            return await _answer(response, timeout, failures)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _refusal(error, timeout, failures) from None

    async def upgrade(self, call: Call, messages: Stream, reach: Reach, timeout: Timeout, max_message: int) -> Answer:
        failures = Failures(call.url.authority, Effect.READ)
        reach, route = await self._route(call.url, reach)
        offered = ",".join(call.headers.getall("sec-websocket-protocol", ()))
        try:
            try:
                async with asyncio.timeout(timeout.connect + timeout.read):
                    socket = await self._session(reach, only_upgrades).ws_connect(
                        _target(call),
                        headers=edited(call.headers, drop=["sec-websocket-protocol"]),
                        protocols=[name.strip() for name in offered.split(",") if name.strip()],
                        max_msg_size=max_message,
                        timeout=aiohttp.ClientWSTimeout(ws_close=1),
                        **route,
                    )
            except Declined as declined:
                return await _answer(declined.response, timeout, failures)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _refusal(error, timeout, failures) from None
        return relayed(socket, messages, failures)

    async def _route(self, url: Url, reach: Reach) -> tuple[Reach, dict[str, Any]]:
        """What may be dialled, and aiohttp's options for getting there."""
        identity = self.egress.identity_for(url)
        route: dict[str, Any] = {"ssl": identity} if identity else {}
        if not (proxy := self.egress.proxy_for(url)):
            return reach, route
        await CheckedResolver(reach, self.own).check_for_a_proxy(url)
        return Reach.of(proxy.host or ""), route | {"proxy": proxy}

    def _session(self, reach: Reach, middleware: Middleware | None) -> aiohttp.ClientSession:
        if not (session := self._sessions.get((reach, middleware))):
            connector = aiohttp.TCPConnector(
                limit=0,
                ssl=self.trust,
                resolver=CheckedResolver(reach, self.own),
                keepalive_timeout=_IDLE_OTHERWISE if middleware else _IDLE_FOR_GET,
            )
            session = self._sessions[reach, middleware] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
                middlewares=[middleware] if middleware else [],
                read_bufsize=_PIECE,
                max_line_size=_MAX_HEADER,
                max_field_size=_MAX_HEADER,
            )
        return session

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))


def _target(call: Call) -> URL:
    """The query rides in the path, where yarl leaves every byte of it alone, a bare "?" included."""
    url = call.url
    target = url.path if url.query is None else f"{url.path}?{url.query}"
    return URL.build(scheme=url.scheme, authority=url.authority, path=target, encoded=True)


async def _request(
    session: aiohttp.ClientSession, call: Call, data: object, timeout: Timeout, route: dict[str, Any]
) -> aiohttp.ClientResponse:
    return await session.request(
        call.method,
        _target(call),
        headers=call.headers,
        data=data,
        allow_redirects=False,
        timeout=_client_timeout(timeout.connect, timeout.read),
        **route,
    )


class _Upload:
    """A body in pieces, with a deadline for the upstream to take each."""

    def __init__(self, body: Body, stall: asyncio.Timeout, seconds: float) -> None:
        self._body = body
        self.stall: asyncio.Timeout | None = stall
        self._seconds = seconds

    async def __aiter__(self) -> Chunks:
        async for chunk in self._body if isinstance(self._body, Stream) else Stream.of(self._body):
            for start in range(0, len(chunk), _PIECE):
                self._expire_at(asyncio.get_running_loop().time() + self._seconds)
                yield chunk[start : start + _PIECE]
                self._expire_at(None)

    def _expire_at(self, when: float | None) -> None:
        if self.stall and not self.stall.expired():
            self.stall.reschedule(when)


async def _answer(response: aiohttp.ClientResponse, timeout: Timeout, failures: Failures) -> Answer:
    headers = end_to_end(response.headers.items())
    if not 200 <= response.status < 600 or _CONTROL.search("".join(headers.values())):
        response.close()
        raise failures.broken(f"answered {response.status}, with a status or a header that cannot be passed on")
    if response.content.is_eof():
        return Answer(response.status, headers, await response.read())
    seconds, key = timeout.read, "timeout.read"
    length = declared_length(headers)
    if MediaType.of(headers).is_event_stream:
        seconds, key = timeout.between_events, "timeout.read, or timeout.idle"
        if response.connection and (protocol := response.connection.protocol) is not None:  # it is a queue, so falsy
            protocol.read_timeout = seconds
            protocol.start_timeout()
    elif length is not None and length <= _READ_WHOLE_UP_TO:
        return Answer(response.status, headers, await response.read())

    async def chunks() -> Chunks:
        try:
            while chunk := await response.content.readany():
                yield chunk
        except TimeoutError:
            raise failures.silent(seconds, key) from None
        except aiohttp.ClientError:
            raise failures.broken("broke off its answer") from None

    async def close() -> None:
        # A connection whose answer was read to its end is back in the pool. TLS would wait to say goodbye.
        if response.connection and response.connection.transport:
            response.connection.transport.abort()
        response.close()

    return Answer(response.status, headers, Stream(chunks(), close))


def _refusal(error: Exception, timeout: Timeout, failures: Failures) -> Refusal:
    match error:
        case aiohttp.ConnectionTimeoutError():
            return failures.slow_to_connect(timeout.connect)
        case aiohttp.ClientHttpProxyError():
            return failures.unreachable(f"the upstream proxy answered {error.status}")
        case aiohttp.ClientProxyConnectionError():
            return failures.unreachable("the upstream proxy takes no connection")
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "it is not valid")
            return failures.unreachable(f"its certificate is not trusted ({reason}; see tls.upstream_ca)")
        case aiohttp.ClientConnectorDNSError():
            return failures.unreachable("its name does not resolve")
        case aiohttp.ClientSSLError():
            return failures.unreachable("the TLS handshake failed")
        case aiohttp.ClientConnectorError():
            return failures.unreachable("it refused the connection, or has no route")
        case TimeoutError():
            return failures.silent(timeout.read)
        case _ if isinstance(error.__cause__, Refusal):  # raised by the agent's own body, while it streamed
            error.__cause__.sent = True
            return error.__cause__
    return failures.broken("closed the connection, or sent an answer that is not valid HTTP")
