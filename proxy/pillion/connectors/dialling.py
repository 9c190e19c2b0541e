"""Opens connections to upstreams, only at addresses that have been checked: what is checked is what is dialled."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import aiohappyeyeballs

from pillion.connectors.egress import Egress, Proxy
from pillion.connectors.failures import Failures
from pillion.policy.addresses import Reach, literal_address, objection
from pillion.policy.listen import Listen
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.wire.url import Url

_NAMES_KEPT_FOR = 10
_MAX_NAMES = 1024

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Unreachable(Exception):
    pass


class Dialler:
    def __init__(self, trust: ssl.SSLContext, own: tuple[Listen, ...]) -> None:
        self.egress = Egress()
        self._trust, self._own = trust, own
        self._names: dict[tuple[str, int], tuple[float, asyncio.Future[Any]]] = {}

    async def dial(self, url: Url, reach: Reach, within: float, failures: Failures, *, raw: bool = False) -> Streams:
        """To the URL's origin; or for plain HTTP, to the company's proxy if there is one. `raw` is without TLS."""
        try:
            async with asyncio.timeout(within):
                return await self._dial(url, reach, raw)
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

    async def _dial(self, url: Url, reach: Reach, raw: bool) -> Streams:
        if proxy := self.egress.proxy_for(url):
            with suppress(socket.gaierror):  # the proxy resolves the name again, and may know more
                await self._allowed(url.host, url.port, reach, all_or_none=True)
            reader, writer = await self._to_the_proxy(proxy.url)
        else:
            reader, writer = await self._open(url.host, url.port, reach, "it refused the connection, or has no route")
        try:
            if proxy and url.scheme == "https":
                await _ask_for_a_tunnel(reader, writer, url, proxy)
            if url.scheme == "https" and not raw:
                await writer.start_tls(self.egress.identity_for(url) or self._trust, server_hostname=url.host)
        except BaseException:
            writer.transport.abort()
            raise
        return reader, writer

    async def _to_the_proxy(self, proxy: Url) -> Streams:
        host = proxy.host
        try:
            reader, writer = await self._open(host, proxy.port, Reach.of(host), "")
            if proxy.scheme == "https":
                await writer.start_tls(self._trust, server_hostname=host)
        except (OSError, _Unreachable) as error:
            trusts = not isinstance(error, ssl.SSLCertVerificationError)
            raise _Unreachable(f"the upstream proxy {'takes no connection' if trusts else 'is not trusted'}") from None
        return reader, writer

    async def _open(self, host: str, port: int, reach: Reach, otherwise: str) -> Streams:
        addresses = await self._allowed(host, port, reach)
        try:
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25, interleave=1)
            return await asyncio.open_connection(sock=connected)
        except OSError:
            raise _Unreachable(otherwise) from None

    async def _allowed(self, host: str, port: int, reach: Reach, *, all_or_none: bool = False) -> list[Any]:
        allowed, why = [], None
        resolve = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        for found in resolve() if literal_address(host) else await asyncio.shield(self._look_up(host, port, resolve)):
            address = literal_address(found[4][0])
            if objected := objection(address, port, reach, self._own) if address else "the host has no IP address":
                why = objected
            else:
                allowed.append(found)
        if why and (all_or_none or not allowed):
            raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {why}.")
        return allowed

    def _look_up(self, host: str, port: int, resolve: Callable[[], Any]) -> asyncio.Future[Any]:
        """Calls that come at once share one lookup."""
        until, lookup = self._names.pop((host, port), (0, None))
        if not lookup or (lookup.done() and (lookup.exception() or until < time.monotonic())):
            until = time.monotonic() + _NAMES_KEPT_FOR
            lookup = asyncio.ensure_future(asyncio.to_thread(resolve))
        self._names[host, port] = until, lookup
        if len(self._names) > _MAX_NAMES:
            del self._names[next(iter(self._names))]
        return lookup


async def _ask_for_a_tunnel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, url: Url, proxy: Proxy) -> None:
    target, status = replace(url, scheme="").authority, b""
    writer.write("\r\n".join([f"CONNECT {target} HTTP/1.1", f"Host: {target}", *proxy.headers, "", ""]).encode())
    with suppress(OSError, EOFError, asyncio.LimitOverrunError):
        status = (await reader.readuntil(b"\r\n\r\n"))[9:12]
    if not status.startswith(b"2"):
        raise _Unreachable(f"the upstream proxy answered {status.decode() if status.isdigit() else 'wrongly'}")


def upstream_trust(more_roots: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    try:
        if more_roots:
            context.load_verify_locations(more_roots)
    except OSError as error:
        raise StoreError(f"tls.upstream_ca: {more_roots} is not a readable PEM file ({error.strerror})") from None
    return context
