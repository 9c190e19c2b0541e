"""One version of the config and the rules. A call sees one `Policy` from its start to its end.

Each team has a policy of its own, so that no name in it can mean another team's role or capability. The central policy
holds them, beside the rules that no team owns.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from pillion.core.target import Channel, NamedTarget, Target, UrlTarget
from pillion.policy.alerts import Alert, Webhook
from pillion.policy.capability import Capability
from pillion.policy.ceiling import Bounds, Ceiling, Scope
from pillion.policy.config import Config
from pillion.policy.files import File
from pillion.policy.flows import Flow
from pillion.policy.issuers import Issuer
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
from pillion.wire.url import Url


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
    team: str = ""
    teams: Mapping[str, "Policy"] = field(default_factory=dict)

    @property
    def with_teams(self) -> tuple["Policy", ...]:
        return self, *self.teams.values()

    @cached_property
    def all_agents(self) -> Mapping[str, Agent]:
        return {name: agent for each in self.with_teams for name, agent in each.agents.items()}

    def for_agent(self, name: str) -> "Policy":
        agent = self.all_agents.get(name)
        return self.teams.get(agent.team, self) if agent else self

    @property
    def ceilings(self) -> tuple[Scope, ...]:
        """The ceiling, and then this team's slice of it."""
        return (self.ceiling, *filter(None, [self.ceiling.teams.get(self.team)])) if self.ceiling else ()

    def bounds_on(self, url: Url) -> list[Bounds] | None:
        """Returns the bounds that hold at a URL, or None if it is out of bounds."""
        bounds = [each.for_host(url.host, url.port) for each in self.ceilings]
        return list(filter(None, bounds)) if all(bounds) else None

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
    def agents_given_masks(self) -> frozenset[str]:
        hiding = {
            role
            for capability in self.capabilities.values()
            if any(each.masks_responses for each in self.with_steps(capability))
            for role in capability.roles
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
            agent.roles, tracking_for(chain.from_iterable(map(self.with_steps, self.held_by(agent))), self.capabilities)
        )

    def with_steps(self, capability: Capability) -> list[Capability]:
        """Lists a capability and, for a flow, all that its steps and their steps can call."""
        found = {capability.name: capability}
        pending = [capability]
        for each in pending:
            steps = map(self.capabilities.get, sorted(each.uses - found.keys())) if isinstance(each, Flow) else ()
            pending += (new := list(filter(None, steps)))
            found |= {step.name: step for step in new}
        return pending

    def granted(self, agent: Agent, through: Sequence[str], name: str) -> Capability | None:
        """Finds a capability that the innermost of a run's flows grants to its steps."""
        flow = self.flows.get(through[-1]) if through else None
        may_run = flow and (agent.holds(flow) or self.granted(agent, through[:-1], flow.name))
        return self.capabilities.get(name) if flow and may_run and name in flow.granted else None

    def labels_of(self, capability: Capability) -> dict[str, str]:
        """Maps the labels that a capability's result carries to their sources. A flow's are those of its steps."""
        return {label: each.name for each in self.with_steps(capability) for label in each.labels}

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
            found = matcher.mcp_capability(agent, url, target.subject)
            return found.for_follow_ups if isinstance(found, McpCapability) and target.is_follow_up else found
        if target.channel is Channel.MCP:
            return self.session_of(agent, held) if (held := matcher.mcp_held(agent, url)) else None
        if matcher.is_mcp(url):
            return None
        if target.channel is Channel.WEBSOCKET:
            return matcher.websocket_capability(agent, url)
        if target.channel is Channel.GRPC and (named := matcher.grpc_capability(agent, url)):
            return named
        return matcher.capability(agent, target.method, url, target.action_name)

    def may_approve(self, operator: str, roles: Collection[str]) -> bool:
        """Reports whether an operator may approve an agent's calls.

        An operator who came with a JWT is named `entry:person`.
        """
        entry = self.operators.get(operator.partition(":")[0])
        return bool(entry and entry.team in ("", self.team) and not entry.possible_roles.isdisjoint(roles))

    def seen_by(self, operator: Operator) -> tuple[str, ...] | None:
        """Names the only agents whose calls a team's operator may see. None for an operator of the whole fleet."""
        return tuple(name for name, each in self.all_agents.items() if operator.sees(each)) if operator.team else None

    def held_by(self, agent: Agent) -> Iterator[Capability]:
        return filter(agent.holds, self.capabilities.values())

    def secrets(self) -> Iterator[tuple[NamedEntry, Secret]]:
        """Yields every secret that the rules and the connectors name, with the entry that names it."""
        return chain.from_iterable(each.own_secrets() for each in self.with_teams)

    def own_secrets(self) -> Iterator[tuple[NamedEntry, Secret]]:
        """Leaves out those of the teams, or for a team those that it inherits."""
        return (each for each in self._secrets() if not self.team or _is_written_by(each[0], self.team))

    def _secrets(self) -> Iterator[tuple[NamedEntry, Secret]]:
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
                for part in (capability.headers, capability.callback, getattr(capability, "exchange", None))
                for secret in secrets_in(part)
            )


def _is_written_by(entry: NamedEntry, team: str) -> bool:
    return entry.team == team and not isinstance(entry, Operator)
