"""Which rule decides a call: a `deny` that covers it, or else the most specific capability that the agent holds."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from pillion.policy.capability import Capability
from pillion.policy.index import PatternIndex
from pillion.policy.rules import Agent, Deny, Passthrough
from pillion.wire.url import MAX_SEGMENTS, Url, without_dot_segments

_SLASHES = re.compile(r"[/\\]")


class Matcher:
    def __init__(
        self, capabilities: Iterable[Capability], deny: Iterable[Deny], tunnels: Iterable[Passthrough]
    ) -> None:
        self._capabilities = PatternIndex[Capability]()
        self._tunnels = PatternIndex[Capability]()
        self._deny = PatternIndex[Deny]()
        for capability in capabilities:
            self._capabilities.add(capability.match.url, capability)
        for tunnel in tunnels:
            self._tunnels.add(tunnel.host, tunnel.as_capability())
        for rule in deny:
            self._deny.add(rule.url, rule, [s.casefolded() for s in rule.url.segments if s.pieces != ("",)])

    def denial(self, method: str, url: Url) -> Deny | None:
        if not self._deny.covers_origin(url):
            return None
        rules = (rule for reading in _wide_readings(url) for rule in self._deny.find(url, reading))
        return next((rule for rule in rules if rule.takes(method)), None)

    def candidates(self, url: Url) -> list[Capability]:
        """Every capability whose URL pattern matches, whoever holds it."""
        return self._capabilities.find(url, url.segments)

    def capability(self, agent: Agent, method: str, url: Url) -> Capability | None:
        chosen = _most_specific(self.candidates(url), agent, method)
        if chosen and "%" in url.path and not chosen.match.encoded_slash:
            decoded = self._capabilities.find(url, _decoded_first(url))
            return chosen if _most_specific(decoded, agent, method) is chosen else None
        return chosen

    def passthrough(self, agent: Agent, url: Url) -> Capability | None:
        """None for a host that a `deny` names: it could not be enforced in a tunnel that is not opened."""
        return None if self.denies_on(url) else _most_specific(self._tunnels.find(url, [""]), agent, "CONNECT")

    def denies_on(self, url: Url) -> bool:
        return self._deny.covers_origin(url)


def _most_specific(candidates: Iterable[Capability], agent: Agent, method: str) -> Capability | None:
    held = [capability for capability in candidates if capability.match.takes(method) and agent.holds(capability)]
    return held[0] if len(held) == 1 else max(held, key=lambda capability: capability.match.specificity, default=None)


def _decoded_first(url: Url) -> list[str]:
    """The path as a server reads it that decodes, even twice, before it splits."""
    return without_dot_segments(_SLASHES.split(unquote(unquote(url.path[1:])), MAX_SEGMENTS * 2))


def _wide_readings(url: Url) -> Iterator[list[str]]:
    """Every way in which some server might read the path, for `deny`."""
    yield [segment.casefold() for segment in url.segments if segment]
    if "%" in url.path or ";" in url.path:
        for segments in (url.segments, _decoded_first(url), _SLASHES.split(unquote(unquote(url.path)))):
            bare = [name for segment in segments if (name := segment.partition(";")[0].strip().casefold())]
            yield [segment for segment in without_dot_segments([*bare, ""]) if segment]
