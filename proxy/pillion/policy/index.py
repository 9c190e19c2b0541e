"""Finds the patterns that match a URL, in time that does not grow with the number of patterns."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from pillion.policy.patterns import Rank, Segment, UrlPattern
from pillion.wire.url import Url

T = TypeVar("T")


class _Node(Generic[T]):
    def __init__(self, *, repeats: bool = False) -> None:
        self.repeats = repeats  # reached by `**`, so it takes any further segment
        self.literal: dict[str, _Node[T]] = {}
        self.wild: dict[Segment, _Node[T]] = {}
        self.any_depth: _Node[T] | None = None
        self.values: list[T] = []

    def child(self, segment: Segment) -> "_Node[T]":
        if segment.rank is Rank.LITERAL:
            return self.literal.setdefault(segment.pieces[0], _Node())
        if segment.rank is Rank.ANY_DEPTH:
            self.any_depth = self.any_depth or _Node(repeats=True)
            return self.any_depth
        return self.wild.setdefault(segment, _Node())


class PatternIndex(Generic[T]):
    def __init__(self) -> None:
        self._origins: dict[tuple[str, str, int], _Node[T]] = {}
        self._has_wildcards = self._has_any_depth = False

    def add(self, pattern: UrlPattern, value: T, segments: Iterable[Segment] | None = None) -> None:
        node = self._origins.setdefault((pattern.scheme, pattern.host, pattern.port), _Node())
        for segment in pattern.segments if segments is None else segments:
            node = node.child(segment)
            self._has_any_depth |= node.repeats
        node.values.append(value)
        self._has_wildcards |= pattern.has_wildcard_host

    def covers_origin(self, url: Url) -> bool:
        if self._has_wildcards:
            return bool(self._roots(url))
        return (url.scheme, url.host, url.port) in self._origins

    def find(self, url: Url, segments: Sequence[str]) -> list[T]:
        nodes: Iterable[_Node[T]] = self._roots(url)
        nodes = _with_empty_matches(list(nodes)) if self._has_any_depth else nodes
        for text in segments:
            reached = []
            for node in nodes:
                if node.repeats:
                    reached.append(node)
                if text in node.literal:
                    reached.append(node.literal[text])
                if node.wild:
                    reached += [child for segment, child in node.wild.items() if segment.values(text) is not None]
            if not reached:
                return []
            nodes = _with_empty_matches(reached) if self._has_any_depth else reached
        return [value for node in nodes for value in node.values]

    def _roots(self, url: Url) -> list[_Node[T]]:
        if not self._has_wildcards:
            return [root] if (root := self._origins.get((url.scheme, url.host, url.port))) else []
        hosts = url.host, "*", *("*" + url.host[index:] for index, character in enumerate(url.host) if character == ".")
        return [root for host in hosts if (root := self._origins.get((url.scheme, host, url.port)))]


def _with_empty_matches(nodes: list[_Node[T]]) -> Iterable[_Node[T]]:
    for node in nodes:  # grows as it is read: `**` may follow `**`
        if node.any_depth:
            nodes.append(node.any_depth)
    return dict.fromkeys(nodes)


def matches(pattern: UrlPattern, url: Url) -> bool:
    index = PatternIndex[bool]()
    index.add(pattern, True)
    return any(index.find(url, url.segments))
