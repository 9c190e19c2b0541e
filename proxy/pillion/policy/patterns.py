"""URL patterns: `{name}` and `*` within one segment, `**` for any number of segments, `*.` for subdomains."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import quote, unquote

import re2

from pillion.policy.schema import from_text
from pillion.wire.errors import Unreadable
from pillion.wire.url import DEFAULT_PORTS, SCHEMES, Url, split_authority

_PARTS = re.compile(r"([a-z]+)://([^/]+)(/.*)?", re.IGNORECASE)
_HOLE = re.compile(r"(\*|\{[A-Za-z_][\w-]*\})")

T = TypeVar("T")


class Rank(IntEnum):
    """How specific a segment is. A pattern that ends beats one that goes on with `**`, and loses to any other."""

    ANY_DEPTH = 0
    END = 1
    ANY = 2
    PARTIAL = 3
    LITERAL = 4


@dataclass(frozen=True)
class Segment:
    pieces: tuple[str, ...]  # literal text and holes by turns; () is `**`

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "**":
            return cls(())
        pieces = _HOLE.split(text)
        if "**" in text or any(brace in piece for piece in pieces[::2] for brace in "{}"):
            raise ValueError("has a segment that is not understood; write {name}, * or a whole segment of **")
        if text in (".", ".."):
            raise ValueError("has a dot segment; write the path that it resolves to")
        return cls(tuple(piece if index % 2 else unquote(piece) for index, piece in enumerate(pieces)))

    @cached_property
    def rank(self) -> Rank:
        if len(self.pieces) < 2:
            return Rank.LITERAL if self.pieces else Rank.ANY_DEPTH
        return Rank.ANY if self.pieces[::2] == ("", "") else Rank.PARTIAL

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(hole[1:-1] for hole in self.pieces[1::2] if hole != "*")

    @cached_property
    def _expression(self) -> Any:
        holes = [".*" if hole == "*" else "(.+)" for hole in self.pieces[1::2]]
        literals = map(re2.escape, self.pieces[::2])
        return re2.compile("(?s)" + "".join(map("".join, zip(literals, [*holes, ""], strict=True))))

    def values(self, text: str) -> Sequence[str] | None:
        """Returns what the named holes hold, or None if `text` does not fit."""
        if self.rank is Rank.ANY:
            return [text] * len(self.names) if text else None
        found = self._expression.fullmatch(text)
        return found.groups() if found else None

    def casefolded(self) -> "Segment":
        return Segment(tuple(piece.casefold() for piece in self.pieces))

    def overlaps(self, other: "Segment") -> bool:
        return _intersect(self._characters(), other._characters(), None, lambda one, another: one == another)

    def _characters(self) -> list[str | None]:
        return [item for index, piece in enumerate(self.pieces) for item in ([None] if index % 2 else piece)]


ANY_DEPTH = Segment(())


@dataclass(frozen=True)
class UrlPattern:
    text: str
    scheme: str
    host: str  # a name, an address, `*.name` or `*`
    port: int
    segments: tuple[Segment, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _PARTS.fullmatch(text.strip())
        if not parts or parts[1].lower() not in SCHEMES:
            raise ValueError("must start with https:// or http://")
        if "?" in text or "#" in text:
            raise ValueError("must have no query string: it takes no part in matching; use params or when")
        scheme = SCHEMES[parts[1].lower()]
        host, port = host_and_port(parts[2])
        segments = tuple(map(Segment.parse, (parts[3] or "/")[1:].split("/")))
        gaps = [index for index, segment in enumerate(segments) if segment == ANY_DEPTH]
        if gaps and any(segment.names for segment in segments[gaps[0] : gaps[-1]]):
            raise ValueError("has a {name} between two **, where it could stand for more than one segment")
        return cls(text, scheme, host, port or DEFAULT_PORTS[scheme], segments)

    @property
    def is_websocket(self) -> bool:
        return self.text.strip().lower().startswith("ws")

    @property
    def has_wildcard_host(self) -> bool:
        return self.host.startswith("*")

    @cached_property
    def specificity(self) -> tuple[int, ...]:
        host = len(self.host) if self.has_wildcard_host else 1000
        return (host, *(segment.rank for segment in self.segments), Rank.END)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for segment in self.segments for name in segment.names)

    def arguments(self, segments: Sequence[str]) -> dict[str, str]:
        """Returns what each `{name}` holds in a path that matches."""
        values: list[str] = []
        shift = 0
        for index, segment in enumerate(self.segments):
            if segment.rank is Rank.ANY_DEPTH:
                shift = len(segments) - len(self.segments)
            elif segment.names:
                values += segment.values(segments[index + shift]) or ()
        return dict(zip(self.names, values, strict=True))

    def overlaps(self, other: "UrlPattern") -> bool:
        same_origin = (self.scheme, self.host, self.port) == (other.scheme, other.host, other.port)
        return same_origin and _intersect(self.segments, other.segments, ANY_DEPTH, Segment.overlaps)

    def filled(self, values: Mapping[str, str], query: str) -> Url:
        """Builds the URL in which each `{name}` has its value. The pattern has no wildcards. Raises `Unreadable`."""
        segments = (
            "".join(
                quote(values[piece[1:-1]], safe="") if i % 2 else quote(piece, safe="!$&'()*+,;=:@")
                for i, piece in enumerate(each.pieces)
            )
            for each in self.segments
        )
        return Url.at(self.scheme, self.host, self.port, "/" + "/".join(segments) + (query and f"?{query}"))

    def example(self) -> Url:
        filled = (
            "".join("0" if i % 2 else piece for i, piece in enumerate(s.pieces)) for s in self.segments if s.pieces
        )
        return Url(
            self.scheme,
            self.host.replace("*", "any"),
            self.port,
            "/" + "/".join(quote(each, safe="!$&'()*+,;=:@") for each in filled),
        )


def host_and_port(authority: str) -> tuple[str, int | None]:
    wildcard = authority.startswith(("*.", "*:")) or authority == "*"
    try:
        host, port = split_authority(("any" + authority[1:] if wildcard else authority).encode("idna").decode())
    except (Unreadable, UnicodeError):
        raise ValueError("needs a host name or address, with * only as its whole first label") from None
    return ("*" + host[3:] if wildcard else host), port


def _intersect(one: Sequence[T], other: Sequence[T], star: T, fit: Callable[[T, T], bool]) -> bool:
    """Whether some sequence matches both patterns, where `star` stands for any run of items."""
    pending, seen = [(0, 0)], set()
    while pending:
        i, j = position = pending.pop()
        if position in seen or i > len(one) or j > len(other):
            continue
        seen.add(position)
        if star in (*one[i : i + 1], *other[j : j + 1]):
            pending += [(i + 1, j), (i, j + 1)]
        elif i < len(one) and j < len(other) and fit(one[i], other[j]):
            pending.append((i + 1, j + 1))
    return (len(one), len(other)) in seen


Host = Annotated[tuple[str, int | None], from_text(host_and_port)]


def is_within(pattern: tuple[str, int | None], host: str, port: int) -> bool:
    name, its_port = pattern
    return its_port in (None, port) and (host == name or (name[0] == "*" and host.endswith(name[1:])))
