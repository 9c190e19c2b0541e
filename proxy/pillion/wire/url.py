"""The one spelling of a URL that is both judged and sent (RFC 3986 §6.2.2)."""

import ipaddress
import re
import socket
from functools import lru_cache
from urllib.parse import quote, unquote

from pillion.wire.errors import Unreadable
from pillion.wire.values import frozen

DEFAULT_PORTS = {"http": 80, "https": 443}
SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
MAX_SEGMENTS = 256

_ABSOLUTE = re.compile(r"([A-Za-z]+)://([^/?#]*)(.*)", re.DOTALL)
_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]{1,254})(?::([0-9]{0,5}))?")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PLAIN_PATH = re.compile(r"(?:/(?!\.)[A-Za-z0-9._~!$&'()*+,=:@-]*)+")
_TO_RESPELL = re.compile(r"%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~!$&'()*+,;=:@/-]")
_NOT_IN_QUERY = re.compile(r"[^!-~]+")
_DISGUISED_DOTS = re.compile(r"/\.\.?(?:;|%3B|%20)")


@frozen
class Url:
    scheme: str
    host: str  # an IPv6 address has no brackets here
    port: int
    path: str = "/"
    query: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Url":
        parts = _ABSOLUTE.fullmatch(text)
        scheme = SCHEMES.get(parts[1].lower(), "") if parts else ""
        if not parts or scheme not in DEFAULT_PORTS:
            raise Unreadable("a URL starts with http:// or https://")
        host, port = split_authority(parts[2])
        return cls.at(scheme, host, port or DEFAULT_PORTS[scheme], parts[3])

    @classmethod
    def at(cls, scheme: str, host: str, port: int, target: str) -> "Url":
        if "#" in target:
            raise Unreadable("a request's URL has no #fragment")
        path, mark, query = target.partition("?")
        query = _NOT_IN_QUERY.sub(lambda found: quote(found[0], errors="surrogateescape"), query) if query else ""
        return cls(scheme, host, port, normal_path(path or "/"), query if mark else None)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS.get(self.scheme, 0) else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def segments(self) -> list[str]:
        segments = self.path[1:].split("/")
        return [unquote(segment) for segment in segments] if "%" in self.path else segments

    def __str__(self) -> str:
        return self.origin + self.path + ("" if self.query is None else "?" + self.query)


@lru_cache(maxsize=1024)
def split_authority(authority: str) -> tuple[str, int | None]:
    if "@" in authority:
        raise Unreadable("credentials belong in a header, not in the URL")
    parts = _AUTHORITY.fullmatch(authority)
    port = int(parts[2]) if parts and parts[2] else None
    if not parts or (port is not None and not 0 < port < 65536):
        raise Unreadable("the host or port is not valid")
    return _normal_host(parts[1].lower()), port


def _normal_host(host: str) -> str:
    try:
        if host.startswith("["):
            address = ipaddress.IPv6Address(host[1:-1])
            return str(address.ipv4_mapped or address)
        host = host.removesuffix(".")
        labels = host.split(".")
        if _NUMERIC_LABEL.fullmatch(labels[-1]):  # resolvers read 2130706433 and 0x7f.1 as addresses
            return socket.inet_ntoa(socket.inet_aton(host))
    except (ValueError, OSError):
        raise Unreadable("the host is not a valid address") from None
    if not all(0 < len(label) < 64 for label in labels):
        raise Unreadable("the host is not a valid name")
    return host


def normal_path(path: str) -> str:
    if not path.startswith("/"):
        raise Unreadable("a path starts with /")
    if path.count("/") > MAX_SEGMENTS:
        raise Unreadable(f"a path has at most {MAX_SEGMENTS} segments")
    if _PLAIN_PATH.fullmatch(path):
        return path
    path = _TO_RESPELL.sub(_respell, path)
    if _DISGUISED_DOTS.search(path):
        raise Unreadable("some servers would read a segment of this path as '..'")
    return "/" + "/".join(without_dot_segments(path[1:].split("/")))


def _respell(found: re.Match[str]) -> str:
    text = found[0]
    if text == "%":
        raise Unreadable("a % in a path is followed by two hex digits")
    octets = bytes.fromhex(text[1:]) if len(text) == 3 else text.encode(errors="surrogateescape")
    if octets < b" " or octets == b"\x7f":
        raise Unreadable("a path has no control characters")
    return quote(octets, safe="")


def without_dot_segments(segments: list[str]) -> list[str]:
    """Removes `.` and `..` segments from a path, as in RFC 3986, section 5.2.4."""
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return [*kept, ""] if segments[-1] in (".", "..") else kept
