"""Which rule decides a call: a `deny` that covers it, or else the most specific capability that the agent holds."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from pillion.core.target import Subject
from pillion.policy.index import PatternIndex
from pillion.policy.patterns import Rank, Segment, UrlPattern
from pillion.policy.proxied import McpCapability, ProxiedCapability
from pillion.policy.rules import Agent, Deny, Passthrough
from pillion.wire.url import MAX_SEGMENTS, Url, without_dot_segments

# A resource's URI that could lead out of the pattern that it seems to match.
_CLIMBS = re.compile(r"(?i)(?:^|[/\\]|%(?:25)?(?:2f|5c))(?:\.|%(?:25)?2e){2}(?![\w.-])")
_SLASHES = re.compile(r"[/\\]")


class Matcher:
    def __init__(
        self, capabilities: Iterable[ProxiedCapability], deny: Iterable[Deny], tunnels: Iterable[Passthrough]
    ) -> None:
        self._capabilities = PatternIndex[ProxiedCapability]()
        self._widely = PatternIndex[ProxiedCapability]()
        self._tunnels = PatternIndex[ProxiedCapability]()
        self._deny = PatternIndex[Deny]()
        self._mcp = PatternIndex[ProxiedCapability]()
        self._grpc = PatternIndex[ProxiedCapability]()
        self._actions = PatternIndex[ProxiedCapability]()
        for capability in capabilities:
            if capability.aws and capability.aws.actions:
                self._actions.add(capability.match.url, capability)
            if capability.match.grpc:
                self._grpc.add(capability.match.url, capability)
            if capability.match.is_mcp:
                self._mcp.add(capability.match.url, capability, _widely(capability.match.url))
            self._capabilities.add(capability.match.url, capability)
            self._widely.add(capability.match.url, capability, _widely(capability.match.url))
        for tunnel in tunnels:
            self._tunnels.add(tunnel.host, tunnel.as_capability())
        for rule in deny:
            self._deny.add(rule.url, rule, _widely(rule.url))

    def denial(self, method: str, url: Url, subject: Subject | None = None) -> Deny | None:
        if not self._deny.covers_origin(url):
            return None
        rules = (rule for reading in _wide_readings(url) for rule in self._deny.find(url, reading))
        return next((rule for rule in rules if rule.takes(method, subject)), None)

    def candidates(self, url: Url) -> list[ProxiedCapability]:
        """Returns every capability whose URL pattern matches, whoever holds it."""
        return self._capabilities.find(url, url.segments)

    def near(self, url: Url) -> list[ProxiedCapability]:
        """Returns every capability that matches some server's reading of the URL."""
        found = (each for reading in _wide_readings(url) for each in self._widely.find(url, reading))
        return list({each.name: each for each in found}.values())

    def websocket_capability(self, agent: Agent, url: Url) -> ProxiedCapability | None:
        """Finds the `ws://` rule for an upgrade.

        It yields to a narrower plain rule, whose guards it would get round.
        """
        if not (plain := self.capability(agent, "GET", url)):
            return None
        alike = (each for each in self.candidates(url) if each.match.url.specificity == plain.match.url.specificity)
        return _most_specific((each for each in alike if each.match.url.is_websocket), agent, "GET")

    def names_actions(self, url: Url) -> bool:
        return self._actions.covers_origin(url)

    def grpc_capability(self, agent: Agent, url: Url) -> ProxiedCapability | None:
        subject, held = ("grpc", "/".join(url.segments[-2:])), filter(agent.holds, self._grpc.find(url, url.segments))
        named = [(each, rank) for each in held if "%" not in url.path and (rank := each.match.rank_for(subject))]
        return max(named, key=lambda pair: (pair[0].match.url.specificity, pair[1]))[0] if named else None

    def capability(self, agent: Agent, method: str, url: Url, action: str | None = None) -> ProxiedCapability | None:
        if self._grpc.covers_origin(url) and self._is_a_grpc_method(agent, url):
            return None
        chosen = _most_specific(self.candidates(url), agent, method, action)
        if chosen and "%" in url.path and not chosen.match.encoded_slash:
            decoded = self._capabilities.find(url, _decoded_first(url))
            return chosen if _most_specific(decoded, agent, method, action) is chosen else None
        return chosen

    def _is_a_grpc_method(self, agent: Agent, url: Url) -> bool:
        """Reports whether a gRPC rule of the agent's names some reading of a URL.

        A broader rule must not let it through without that rule's guards, as JSON or gRPC-Web, say.
        """
        names = {"/".join(reading[-2:]) for reading in _wide_readings(url)}
        rules = filter(agent.holds, self._grpc.find(url, ["any", "any"]))
        globs = (each.casefolded() for rule in rules for each in rule.match.grpc if each.rank is not Rank.ANY)
        return any(each.values(name) is not None for each in globs for name in names)

    def is_mcp(self, url: Url) -> bool:
        """Reports whether a URL belongs to an MCP server.

        As wide as `deny`, so that no other spelling of an MCP server's URL falls to a plain rule.
        """
        return self._mcp.covers_origin(url) and any(self._mcp.find(url, reading) for reading in _wide_readings(url))

    def mcp_held(self, agent: Agent, url: Url) -> list[McpCapability]:
        return [
            each
            for each in self.candidates(url)
            if isinstance(each, McpCapability) and agent.holds(each) and "%" not in url.path
        ]

    def mcp_capability(self, agent: Agent, url: Url, subject: Subject) -> ProxiedCapability | None:
        if subject[0] == "resource" and _CLIMBS.search(subject[1]):
            return None
        named = [(each, rank) for each in self.mcp_held(agent, url) if (rank := each.match.rank_for(subject))]
        best = max(named, key=lambda n: (n[0].match.url.specificity, n[1], bool(n[0].match.method)), default=None)
        return best[0] if best else None

    def passthrough(self, agent: Agent, url: Url) -> ProxiedCapability | None:
        """Returns the rule that lets a tunnel through unopened.

        None for a host that a `deny` or an MCP rule names: an unopened tunnel would get round those.
        """
        return (
            None
            if self.denies_on(url) or self._mcp.covers_origin(url)
            else _most_specific(self._tunnels.find(url, [""]), agent, "CONNECT")
        )

    def denies_on(self, url: Url) -> bool:
        return self._deny.covers_origin(url)


def _widely(pattern: UrlPattern) -> list[Segment]:
    return [segment.casefolded() for segment in pattern.segments if segment.pieces != ("",)]


def _most_specific(
    candidates: Iterable[ProxiedCapability], agent: Agent, method: str, action: str | None = None
) -> ProxiedCapability | None:
    held = [each for each in candidates if each.match.takes(method) and agent.holds(each) and each.rank_for(action)]
    return (
        held[0]
        if len(held) == 1
        else max(held, key=lambda it: (it.match.specificity, it.rank_for(action)), default=None)
    )


def _decoded_first(url: Url) -> list[str]:
    """Returns the path as a server reads it that decodes, even twice, before it splits."""
    return without_dot_segments(_SLASHES.split(unquote(unquote(url.path[1:])), MAX_SEGMENTS * 2))


def _wide_readings(url: Url) -> Iterator[list[str]]:
    """Returns every way in which some server might read the path, for `deny` rules."""
    yield [segment.casefold() for segment in url.segments if segment]
    if "%" in url.path or ";" in url.path:
        for segments in (url.segments, _decoded_first(url), _SLASHES.split(unquote(unquote(url.path)))):
            bare = [name for segment in segments if (name := segment.partition(";")[0].strip().casefold())]
            yield [segment for segment in without_dot_segments([*bare, ""]) if segment]
