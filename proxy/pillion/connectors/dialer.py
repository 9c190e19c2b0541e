"""Opens connections to upstreams, only at addresses that have been checked: what is checked is what is dialled."""

import asyncio
import errno
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import aiohappyeyeballs

from pillion.connectors.egress import Egress, Proxy
from pillion.connectors.failures import Failures
from pillion.core.refusal import Code, Refusal
from pillion.policy.addresses import AddressScope, literal_address, reason_to_refuse
from pillion.policy.listen import Listen
from pillion.storage.files import StoreError
from pillion.storage.tls import offering_http2
from pillion.wire.url import Url

_NAMES_KEPT_FOR = 10
_MAX_NAMES = 1024
_FLUSH_WITHIN = 5


class UpstreamSocket(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    tcp: asyncio.Transport  # below any TLS

    def close(self) -> None:
        """Closes the connection.

        What is still unsent has a while to go out. An upstream that reads nothing would keep the socket for ever.
        """
        self.writer.close()
        if self.tcp.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_FLUSH_WITHIN, self.tcp.abort)


class _Unreachable(Exception):
    pass


class Dialer:
    def __init__(self, trust: Callable[[], ssl.SSLContext], own: tuple[Listen, ...]) -> None:
        self.egress = Egress()
        self._trust, self._own = trust(), own
        self._trust_with_http2 = cache(lambda: offering_http2(trust()))
        self._names: dict[tuple[str, int], tuple[float, asyncio.Future[Any]]] = {}

    async def dial(
        self,
        url: Url,
        reach: AddressScope,
        within: float,
        failures: Failures,
        *,
        raw: bool = False,
        http2: bool = False,
    ) -> UpstreamSocket:
        """Opens a connection to the URL's origin; or for plain HTTP, to the company's proxy if there is one.

        `raw` is without TLS.
        """
        try:
            async with asyncio.timeout(within):
                return await self._dial(url, reach, raw, http2)
        except TimeoutError:
            raise failures.slow_to_connect(within) from None
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message}; see tls.upstream_ca)"
        except socket.gaierror:
            cause = "its name does not resolve"
        except _Unreachable as error:
            cause = str(error)
        except OSError:
            cause = "the TLS handshake failed"
        raise failures.unreachable(cause)

    async def _dial(self, url: Url, reach: AddressScope, raw: bool, http2: bool) -> UpstreamSocket:
        if proxy := self.egress.proxy_for(url):
            with suppress(socket.gaierror):  # the proxy resolves the name again, and may know more
                await self._allowed(url.host, url.port, reach, all_or_none=True)
            link = await self._to_the_proxy(proxy.url)
        else:
            link = await self._open(url.host, url.port, reach)
        try:
            if proxy and (url.scheme == "https" or http2):
                await _ask_for_a_tunnel(link, url, proxy)
            if url.scheme == "https" and not raw:
                identity = self.egress.identity_for(url, http2=http2)
                await _secure(link, identity or (self._trust_with_http2() if http2 else self._trust), url.host)
        except BaseException:
            link.tcp.abort()
            raise
        return link

    async def _to_the_proxy(self, proxy: Url) -> UpstreamSocket:
        try:
            link = await self._open(proxy.host, proxy.port, AddressScope.of(proxy.host))
            if proxy.scheme == "https":
                await _secure(link, self._trust, proxy.host)
        except (OSError, _Unreachable) as error:
            trusts = not isinstance(error, ssl.SSLCertVerificationError)
            raise _Unreachable(f"the upstream proxy {'takes no connection' if trusts else 'is not trusted'}") from None
        return link

    async def _open(self, host: str, port: int, reach: AddressScope) -> UpstreamSocket:
        addresses = await self._allowed(host, port, reach)
        try:
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25, interleave=1)
            reader, writer = await asyncio.open_connection(sock=connected)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                detail = "Nothing was sent: Pillion has run out of file descriptors. Try again shortly."
                raise Refusal(Code.OVERLOADED, detail, retry_after=1) from None
            raise _Unreachable("it refused the connection, or has no route") from None
        return UpstreamSocket(reader, writer, writer.transport)  # type: ignore[arg-type]

    async def _allowed(self, host: str, port: int, reach: AddressScope, *, all_or_none: bool = False) -> list[Any]:
        allowed, why = [], None
        resolve = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        for found in resolve() if literal_address(host) else await asyncio.shield(self._look_up(host, port, resolve)):
            address = literal_address(found[4][0])
            if (
                objected := reason_to_refuse(address, port, reach, self._own)
                if address
                else "the host has no IP address"
            ):
                why = objected
            else:
                allowed.append(found)
        if why and (all_or_none or not allowed):
            raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {why}.")
        return allowed

    def _look_up(self, host: str, port: int, resolve: Callable[[], Any]) -> asyncio.Future[Any]:
        """Resolves a host name. Concurrent calls share one lookup."""
        until, lookup = self._names.pop((host, port), (0, None))
        if not lookup or (lookup.done() and (lookup.exception() or until < time.monotonic())):
            until = time.monotonic() + _NAMES_KEPT_FOR
            lookup = asyncio.ensure_future(asyncio.to_thread(resolve))
        self._names[host, port] = until, lookup
        if len(self._names) > _MAX_NAMES:
            del self._names[next(iter(self._names))]
        return lookup


async def _secure(link: UpstreamSocket, context: ssl.SSLContext, host: str) -> None:
    try:
        if link.reader._buffer:  # type: ignore[attr-defined]  # it would be read as if it had come inside TLS
            raise ConnectionError
        await link.writer.start_tls(context, server_hostname=host)
    except BaseException:
        link.tcp.abort()
        raise


async def _ask_for_a_tunnel(link: UpstreamSocket, url: Url, proxy: Proxy) -> None:
    target, status = replace(url, scheme="").authority, b""
    link.writer.write("\r\n".join([f"CONNECT {target} HTTP/1.1", f"Host: {target}", *proxy.headers, "", ""]).encode())
    with suppress(OSError, EOFError, asyncio.LimitOverrunError):
        status = (await link.reader.readuntil(b"\r\n\r\n"))[9:12]
    if not status.startswith(b"2"):
        raise _Unreachable(f"the upstream proxy answered {status.decode() if status.isdigit() else 'wrongly'}")


def upstream_trust(more_roots: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default refuses in-house CAs that curl accepts
    try:
        if more_roots:
            context.load_verify_locations(more_roots)
    except OSError as error:
        raise StoreError(f"tls.upstream_ca: {more_roots} is not a readable PEM file ({error.strerror})") from None
    return context
