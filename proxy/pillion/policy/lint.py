"""What can only be seen across rules: errors that stop a load, and warnings that `pillion check` prints."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, takewhile

from pillion.masking.spans import Kind
from pillion.policy import context_lint
from pillion.policy.capability import Approval, Capability
from pillion.policy.match import tie
from pillion.policy.monitoring import UNLISTED
from pillion.policy.patterns import Rank
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem, suggestion
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import PASSTHROUGH, Agent
from pillion.policy.sessions import SESSION


def errors(policy: Policy) -> Iterator[Problem]:
    yield from _ties(policy)
    yield from context_lint.errors(policy)
    for reserved in filter(None, map(policy.capabilities.get, (PASSTHROUGH, SESSION, UNLISTED))):
        yield Problem(reserved.place, f'the name "{reserved.name}" is taken by audit; rename the capability')
    for test in policy.tests:
        if test.agent and test.agent not in policy.agents:
            yield Problem(
                test.place, f'the test names no known agent "{test.agent}"{suggestion(test.agent, policy.agents)}'
            )
    notifying = [(c, c.approval.notify) for c in policy.capabilities.values() if c.approval]
    for entry, names in (*notifying, *((alert, alert.notify) for alert in policy.alerts.values())):
        for name in set(names) - policy.webhooks.keys():
            yield Problem(
                entry.place, f'{entry.name} notifies no known webhook "{name}"{suggestion(name, policy.webhooks)}'
            )
    may_name_any_agent = policy.ceiling and policy.ceiling.teams and not policy.team
    for alert in () if may_name_any_agent else policy.alerts.values():
        for name in set(alert.agents) - policy.agents.keys():
            yield Problem(alert.place, f'{alert.name} names no known agent "{name}"{suggestion(name, policy.agents)}')
    labels = {*Kind, *(label for c in policy.capabilities.values() for mask in c.masks for label in mask.labels)}
    for capability in policy.capabilities.values():
        for unknown in set(capability.unmask) - labels:
            yield Problem(capability.place, f'{capability.name} cannot unmask "{unknown}"{suggestion(unknown, labels)}')
    sources: dict[object, str] = {}
    for holder in (*policy.agents.values(), *policy.operators.values()):
        if holder.jwt and (issuer := holder.jwt.issuer) not in policy.issuers:
            yield Problem(
                holder.place, f'{holder.name} names no known issuer "{issuer}"{suggestion(issuer, policy.issuers)}'
            )
        source = holder.secret or holder.token_sha256
        if source and (first := sources.get(source)):
            yield Problem(holder.place, f"{holder.name} has the same token as {first}; give each its own")
        sources[source] = holder.name


def _ties(policy: Policy) -> Iterator[Problem]:
    alike: dict[object, list[ProxiedCapability]] = defaultdict(list)
    for capability in policy.proxied:
        url = capability.match.url
        anchored = takewhile(lambda segment: segment.rank is not Rank.ANY_DEPTH, url.segments)
        literals = tuple(segment for segment in anchored if segment.rank is Rank.LITERAL)
        alike[url.host, capability.match.specificity, literals].append(capability)
    for group in alike.values():
        for first, second in combinations(group, 2):
            if not first.match.shares_a_method(second.match) or not first.match.url.overlaps(second.match.url):
                continue
            actions = [each.aws.actions if each.aws else () for each in (first, second)]
            if not first.match.ties_on_a_subject(second.match) or (any(actions) and not tie(*actions)):
                continue
            if agent := next(
                (
                    a
                    for a in policy.agents.values()
                    if all(a.possible_roles.intersection(c.roles) for c in (first, second))
                ),
                None,
            ):
                yield Problem(
                    second.place,
                    f"{second.name} and {first.name} ({first.place}) match the same calls equally well, and "
                    f"{agent.name} holds both; make one more specific, or merge them",
                )


def monitoring(policy: Policy) -> Iterator[Problem]:
    for each in policy.monitored:
        yield Problem(each.place, f"{each.name} is in monitor mode: what the rules would refuse is let through")


def warnings(policy: Policy) -> Iterator[Problem]:
    yield from monitoring(policy)
    yield from context_lint.warnings(policy)
    agent_roles = {role for agent in policy.agents.values() for role in agent.possible_roles}
    for rule in (*policy.capabilities.values(), *(tunnel.as_capability() for tunnel in policy.passthrough)):
        for role in sorted(set(rule.roles) - agent_roles):
            yield Problem(
                rule.place, f'{rule.name} is for the role "{role}", which no agent has{suggestion(role, agent_roles)}'
            )
    for proxied in policy.proxied:
        yield from _reopened(policy, proxied)
    for capability in policy.capabilities.values():
        yield from _missing_attributes(policy, capability)
        yield from _unapprovable(policy, capability)
    for flow in policy.flows.values():
        for used in filter(None, map(policy.capabilities.get, sorted(flow.uses - flow.granted))):
            for agent in (each for each in policy.agents.values() if each.holds(flow) and not each.holds(used)):
                yield Problem(flow.place, f"{flow.name} uses {used.name}, which {agent.name} may not call")
    limitable: list[Capability | Agent] = [*policy.capabilities.values(), *policy.agents.values()]
    for limited in limitable:
        if limited.limit and limited.limit.window[0] != (limited.limit.burst or max(limited.limit.qps, 1)):
            message = (
                f"{limited.name} has a burst of {limited.limit.window[0]} ({limited.limit}): windows are whole seconds"
            )
            yield Problem(limited.place, message)
    for agent in policy.agents.values():
        if not (agent.secret or agent.token_sha256 or agent.jwt or agent.name == policy.config.default_agent):
            yield Problem(agent.place, f"{agent.name} has no token and is not the default_agent, so it cannot call")
    for tunnel in policy.passthrough:
        if policy.matcher.denies_on(tunnel.host.example()):
            yield Problem(tunnel.place, "a deny rule names this host, so its tunnels are opened and not passed through")


def _unapprovable(policy: Policy, rule: Capability) -> Iterator[Problem]:
    approval = rule.approval or Approval()
    if rule.may_hold_reads or (rule.may_write and rule.approval and (approval.always or approval.when)):
        able = sum(
            approval.approvers if each.jwt else 1
            for each in policy.operators.values()
            if policy.may_approve(each.name, approval.roles)
        )
        if able < approval.approvers:
            lack = "too few operators" if able else "no operator"
            fix = f"give one the role {' or '.join(approval.roles)}" + ", or set approval: none" * (
                not rule.may_hold_reads
            )
            yield Problem(rule.place, f"{lack} can approve {rule.name}; {fix}")


def _missing_attributes(policy: Policy, capability: Capability) -> Iterator[Problem]:
    needed = {name for expression in capability.expressions for name in expression.members_of("agent")}
    needed |= (
        {name for name in capability.sql.scope.attributes if not name.startswith("user.")} if capability.sql else set()
    )
    for agent in policy.agents.values():
        for name in (
            sorted(needed - {"name", "roles", *agent.attributes, *(agent.jwt.attributes if agent.jwt else ())})
            if agent.holds(capability)
            else ()
        ):
            lacks = (
                f'{capability.name} reads the attribute "{name}", which {agent.name} lacks, so its calls are refused'
            )
            yield Problem(capability.place, lacks + suggestion(name, agent.attributes))


def _reopened(policy: Policy, narrow: ProxiedCapability) -> Iterator[Problem]:
    for broad in policy.matcher.candidates(narrow.match.url.example()):
        others = sorted(set(broad.roles) - set(narrow.roles))
        if (narrow.match.is_mcp and not broad.match.is_mcp) or broad.match.grpc:
            continue  # it admits nothing at that URL
        if others and broad.match.specificity < narrow.match.specificity and broad.match.shares_a_method(narrow.match):
            yield Problem(
                broad.place,
                f"{broad.name} reopens the URL of {narrow.name} ({narrow.place}) to {', '.join(others)}, without its "
                "guards; narrow the pattern, or add those roles to the narrower rule",
            )
