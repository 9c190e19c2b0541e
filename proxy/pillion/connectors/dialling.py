"""Resolves a host once, and hands on only the addresses that may be dialled: what is checked is what is used."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path

from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.resolver import ThreadedResolver

from pillion.policy.addresses import Reach, literal_address, objection
from pillion.policy.listen import Listen
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.wire.url import Url


class CheckedResolver(AbstractResolver):
    def __init__(self, reach: Reach, own: tuple[Listen, ...]) -> None:
        self._reach = reach
        self._own = own
        self._system = ThreadedResolver()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await self._system.resolve(host, port, family)
        objections = [self._objection(result["host"], port) for result in found]
        allowed = [result for result, objected in zip(found, objections, strict=True) if not objected]
        if found and not allowed:
            raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {objections[0]}.")
        return allowed

    async def check_for_a_proxy(self, url: Url) -> None:
        """A proxy resolves the name again. One that does not resolve here is left to it."""
        with suppress(OSError):
            for result in await self._system.resolve(url.host, url.port, socket.AF_UNSPEC):
                if why := self._objection(result["host"], url.port):
                    raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {why}.")

    def _objection(self, host: str, port: int) -> str | None:
        address = literal_address(host)
        return objection(address, port, self._reach, self._own) if address else "the host has no IP address"

    async def close(self) -> None:
        await self._system.close()


def upstream_trust(more_roots: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    try:
        if more_roots:
            context.load_verify_locations(more_roots)
    except OSError as error:
        raise StoreError(f"tls.upstream_ca: {more_roots} is not a readable PEM file ({error.strerror})") from None
    return context
