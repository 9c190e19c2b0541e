"""One version of the config and the rules. A call sees one `Policy` from its start to its end."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pillion.core.target import Channel, NamedTarget, Target, UrlTarget
from pillion.policy.alerts import Alert, Webhook
from pillion.policy.capability import Capability
from pillion.policy.ceiling import Ceiling
from pillion.policy.config import Config
from pillion.policy.files import File
from pillion.policy.flows import Flow
from pillion.policy.issuers import Issuer
from pillion.policy.listen import Listen
from pillion.policy.matching import Matcher
from pillion.policy.monitoring import unlisted_capability
from pillion.policy.problems import Place
from pillion.policy.proxied import McpCapability, ProxiedCapability
from pillion.policy.rule_tests import RuleTest
from pillion.policy.rules import Agent, Deny, Operator, Passthrough
from pillion.policy.schema import NamedEntry
from pillion.policy.secrets import Secret, secrets_in
from pillion.policy.served import ServedCapability
from pillion.policy.sessions import session_capability
from pillion.policy.tracking import Tracking, tracking_for


@dataclass(frozen=True)
class Policy:
    version: str
    config: Config
    files: tuple[File, ...]
    ceiling: Ceiling | None
    connector_places: Mapping[str, Place]
    agents: Mapping[str, Agent]
    operators: Mapping[str, Operator]
    capabilities: Mapping[str, Capability]
    issuers: Mapping[str, Issuer]
    alerts: Mapping[str, Alert]
    webhooks: Mapping[str, Webhook]
    deny: tuple[Deny, ...]
    passthrough: tuple[Passthrough, ...]
    tests: tuple[RuleTest, ...]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.proxied, self.deny, self.passthrough)

    @cached_property
    def proxied(self) -> list[ProxiedCapability]:
        return [each for each in self.capabilities.values() if isinstance(each, ProxiedCapability)]

    @cached_property
    def served(self) -> list[ServedCapability]:
        return [each for each in self.capabilities.values() if isinstance(each, ServedCapability)]

    @cached_property
    def flows(self) -> Mapping[str, Flow]:
        return {name: each for name, each in self.capabilities.items() if isinstance(each, Flow)}

    @cached_property
    def reflects(self) -> bool:
        """Whether some capability asks for reflection outside flows."""
        return any(each.reflect for name, each in self.capabilities.items() if name not in self.flows)

    @cached_property
    def own_listeners(self) -> tuple[Listen, ...]:
        others = self.config.admin, self.config.grpc, self.config.postgres
        return self.config.listen, *(each.listen for each in others if each)

    @cached_property
    def agents_given_masks(self) -> frozenset[str]:
        hiding = {
            role for capability in self.capabilities.values() if capability.masks_responses for role in capability.roles
        }
        return frozenset(name for name, agent in self.agents.items() if hiding & agent.possible_roles)

    @cached_property
    def monitored(self) -> list[Agent | Capability]:
        entries: list[Agent | Capability] = [*self.agents.values(), *self.capabilities.values()]
        return [each for each in entries if each.mode == "monitor"]

    @cached_property
    def tracks_conversations(self) -> bool:
        return any(each.labels or each.reads_conversation for each in self.capabilities.values())

    @cached_property
    def _tracking_by_roles(self) -> dict[tuple[str, ...], Tracking]:
        return {}

    def tracking(self, agent: Agent) -> Tracking:
        """Returns what must be remembered of an agent's conversations."""
        known = self._tracking_by_roles
        return known.get(agent.roles) or known.setdefault(
            agent.roles, tracking_for(self.held_by(agent), self.capabilities)
        )

    def labels_of(self, capability: Capability) -> dict[str, str]:
        """Maps the labels that a capability's result carries to their sources. A flow's are those of its steps."""
        steps = map(self.capabilities.get, sorted(capability.uses)) if isinstance(capability, Flow) else ()
        return {label: each.name for each in (capability, *filter(None, steps)) for label in each.labels}

    def session_of(self, agent: Agent, held: list[McpCapability]) -> ProxiedCapability:
        key = agent.roles, tuple(capability.name for capability in held)
        return self.derived_capabilities.get(key) or self.derived_capabilities.setdefault(
            key, session_capability(held, agent.roles)
        )

    @cached_property
    def derived_capabilities(self) -> dict[object, ProxiedCapability]:
        """Capabilities that no file holds. Each is made once, since a chain of guards is built for it."""
        return {}

    def capability_for(self, agent: Agent, target: Target, *, monitors: bool = True) -> Capability | None:
        """Finds the capability that decides on a target.

        With `monitors`, an agent in monitor mode nearly always has one.
        """
        if isinstance(target, NamedTarget):
            named = self.capabilities.get(target.name)
            return named if named and named.is_served and agent.holds(named) else None
        if target.channel is Channel.TUNNEL:
            return self.matcher.passthrough(agent, target.url)
        if (listed := self._listed_for(agent, target)) or not monitors or agent.mode != "monitor":
            return listed
        return unlisted_capability(
            self, agent, target.method, target.url, is_websocket=target.channel is Channel.WEBSOCKET
        )

    def _listed_for(self, agent: Agent, target: UrlTarget) -> ProxiedCapability | None:
        matcher, url = self.matcher, target.url
        if target.subject:
            return matcher.mcp_capability(agent, url, target.subject)
        if target.channel is Channel.MCP:
            return self.session_of(agent, held) if (held := matcher.mcp_held(agent, url)) else None
        if matcher.is_mcp(url):
            return None
        if target.channel is Channel.WEBSOCKET:
            return matcher.websocket_capability(agent, url)
        return matcher.capability(agent, target.method, url)

    def may_approve(self, operator: str, roles: Collection[str]) -> bool:
        """Reports whether an operator may approve an agent's calls.

        An operator who came with a JWT is named `entry:person`.
        """
        entry = self.operators.get(operator.partition(":")[0])
        return bool(entry and not entry.possible_roles.isdisjoint(roles))

    def seen_by(self, operator: Operator) -> tuple[str, ...] | None:
        """Names the only agents whose calls a team's operator may see. None for an operator of the whole fleet."""
        return tuple(name for name, each in self.agents.items() if operator.sees(each)) if operator.team else None

    def held_by(self, agent: Agent) -> Iterator[Capability]:
        return filter(agent.holds, self.capabilities.values())

    def secrets(self) -> Iterator[tuple[NamedEntry, Secret]]:
        """Yields every secret that the rules and the connectors name, with the entry that names it."""
        config = NamedEntry.model_construct(name="the config", place=Place(self.connector_places[""].file))
        yield from ((config, secret) for secret in self.config.secrets())
        yield from ((issuer, secret) for issuer in self.issuers.values() for secret in secrets_in(issuer))
        for name, connector in self.config.connectors.items():
            entry = NamedEntry.model_construct(name=name, place=self.connector_places[name])
            yield from ((entry, secret) for secret in connector.secrets())
        for holder in (*self.agents.values(), *self.operators.values()):
            if holder.secret:
                yield holder, holder.secret
        yield from ((webhook, secret) for webhook in self.webhooks.values() for secret in secrets_in(webhook))
        for capability in self.capabilities.values():
            yield from (
                (capability, secret)
                for part in (capability.headers, capability.callback)
                for secret in secrets_in(part)
            )
