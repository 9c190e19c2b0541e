"""How calls leave a company's network: through its proxy, and with a client certificate where one is wanted."""

import base64
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from pillion.connectors.url_options import url_options
from pillion.policy.addresses import literal_address
from pillion.policy.config import Config
from pillion.policy.patterns import is_within
from pillion.policy.problems import InvalidFiles, Place, Problem
from pillion.policy.secrets import Secrets, secret_of
from pillion.storage.tls import load_pair, offering_http2
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url


@dataclass(frozen=True)
class Proxy:
    url: Url
    headers: tuple[str, ...] = field(repr=False)  # its credentials
    written: str = field(repr=False)

    @classmethod
    def parse(cls, written: str) -> "Proxy":
        parts = urlsplit(written)
        url_options(written, ("http", "https"), ())
        encoded = base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
        url = Url.parse(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
        return cls(url, (f"Proxy-Authorization: Basic {encoded}",) if parts.username else (), written)


@dataclass(frozen=True)
class Egress:
    proxy: Proxy | None = None
    no_proxy: Sequence[str] = ()
    identities: Sequence[tuple[tuple[str, int | None], ssl.SSLContext, ssl.SSLContext]] = ()  # the second offers HTTP/2

    @classmethod
    def of(cls, config: Config, secrets: Secrets, trust: Callable[[], ssl.SSLContext], place: Place) -> "Egress":
        identities, proxy, chained = [], None, config.upstream_proxy
        for each in config.client_certs if secrets else ():
            try:
                pem = "\n".join(secrets.get(secret, "") for secret in each.secrets())
                plain, other = (load_pair(trust(), pem.encode()) for _ in range(2))
                identities.append((each.host, plain, offering_http2(other)))
            except ssl.SSLError:
                raise InvalidFiles(
                    Problem(place, f"{each.key_file} is not the key of a certificate in {each.cert}")
                ) from None
        if chained and (written := chained.url or secrets.get(secret_of(chained, "url"))):
            with suppress(ValueError, Unreadable):
                proxy = Proxy.parse(str(written))
            if not proxy:
                raise InvalidFiles(Problem(place, "upstream_proxy needs a URL like http://USER:PASSWORD@HOST:3128"))
        no_proxy = " ".join(chained.no_proxy).replace(",", " ").split() if chained else ()
        return cls(proxy, no_proxy, tuple(identities))

    def proxy_for(self, url: Url) -> Proxy | None:
        return None if self.proxy and any(_excepts(entry, url) for entry in self.no_proxy) else self.proxy

    def identity_for(self, url: Url, *, http2: bool = False) -> ssl.SSLContext | None:
        return next((both[http2] for host, *both in self.identities if is_within(host, url.host, url.port)), None)


def _excepts(entry: str, url: Url) -> bool:
    """Reports whether a host bypasses the proxy. As in NO_PROXY, a name covers its subdomains and may have a port."""
    with suppress(ValueError):
        network, address = ip_network(entry.strip("[]"), strict=False), literal_address(url.host)
        return bool(address and address in network)
    name = "." + entry.lstrip("*.").rstrip(".")
    host = f"[{url.host}]" if ":" in url.host else url.host
    return entry == "*" or f".{host}".endswith(name) or f".{host}:{url.port}".endswith(name)
