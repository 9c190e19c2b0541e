"""Errors and warnings about facts, labels and destinations that can only be seen across rules."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from pillion.core.labels import PRIVATE, UNTRUSTED
from pillion.core.operation import Effect
from pillion.policy.capability import Capability
from pillion.policy.context import REQUEST_URL, Fact
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem, suggestion
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.policy.served import ServedCapability


def errors(policy: Policy) -> Iterator[Problem]:
    rules, shared = policy.capabilities, policy.config.shared
    for rule in rules.values():
        for name, fact in rule.facts.items():
            if fault := _fault_of_source(fact, policy):
                yield Problem(rule.place, f'{rule.name} cannot fetch the fact "{name}": {fault}')
        for name in sorted({name for each in rule.expressions for name in each.seen} - rules.keys()):
            yield Problem(
                rule.place, f'{rule.name} calls seen("{name}"), which is no capability{suggestion(name, rules)}'
            )
        if shared.redis and not shared.postgres and (rule.labels or rule.reads_conversation):
            fix = "a fleet shares conversations through PostgreSQL; add shared.postgres to the config"
            yield Problem(rule.place, f"{rule.name} uses conversations, and other sidecars would not see them: {fix}")
    sources = {name: {fact.capability for fact in rule.facts.values()} for name, rule in rules.items() if rule.facts}
    try:
        TopologicalSorter(sources).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        fix = "fetch one of them through another capability that has no facts"
        yield Problem(rules[cycle[0]].place, f"the facts of {cycle[0]} form a cycle ({' → '.join(cycle)}); {fix}")
    for agent in policy.agents.values():
        if agent.user and (issuer := agent.user.issuer) not in policy.issuers:
            yield Problem(
                agent.place, f'{agent.name} names no known issuer "{issuer}"{suggestion(issuer, policy.issuers)}'
            )


def _fault_of_source(fact: Fact, policy: Policy) -> str | None:
    name = fact.capability
    if not (source := policy.capabilities.get(name)):
        return f'there is no capability "{name}"{suggestion(name, policy.capabilities)}'
    is_get = isinstance(source, ProxiedCapability) and source.match.takes("GET") and not source.match.is_mcp
    if source.effect_of("GET" if is_get else "POST") is Effect.WRITE:
        return f"{name} is a write, and a fact must come from a read"
    if isinstance(source, ServedCapability) and source.is_invoked:
        declared = source.declared_arguments
        for unknown in sorted(fact.args.keys() - declared if declared is not None else ()):
            return f'{name} takes no argument "{unknown}"{suggestion(unknown, declared or ())}'
        needed = source.params.schema.get("required", ()) if source.params else ()
    elif not is_get or not isinstance(source, ProxiedCapability) or source.match.url.is_websocket:
        return f"{name} must be a GET rule, or a read that a connector serves"
    elif "*" in source.match.url.text:
        return f"the URL of {name} has a wildcard; write it with only {{names}}, which args can fill"
    else:
        needed = source.path_names
    return next(
        (f'{name} needs "{each}"; add it to the fact\'s args' for each in needed if each not in fact.args), None
    )


def warnings(policy: Policy) -> Iterator[Problem]:
    rules = policy.capabilities.values()
    labels = {label for rule in rules for label in rule.labels}
    sources = {fact.capability for rule in rules for fact in rule.facts.values()}
    sources |= {name for flow in policy.flows.values() for name in flow.granted}
    for rule in rules:
        if not rule.roles and rule.name not in sources:
            yield Problem(rule.place, f"{rule.name} has no roles, and no fact or flow names it, so nothing can use it")
        if rule.destinations is not None and UNTRUSTED not in labels:
            why = f'no capability has the label "{UNTRUSTED}", so they are never checked; add it to those that read'
            yield Problem(rule.place, f"{rule.name} has destinations, but {why} what outsiders write")
        if rule.trusted_fields and (rule.sql or rule.graphql):
            why = "the agent names the fields of its own query, so it could put any value under a trusted name"
            yield Problem(rule.place, f"{rule.name} has trusted_fields, but {why}; use a fixed query instead")
        if rule.reads_user:
            for agent in (each for each in policy.agents.values() if each.holds(rule) and not each.may_have_a_user):
                fix = "give it asserts: [user], or user: {issuer: NAME}"
                yield Problem(rule.place, f"{rule.name} reads the end user, and {agent.name} can name none; {fix}")
    for agent in policy.agents.values():
        yield from _exfiltration(policy, agent)


def _exfiltration(policy: Policy, agent: Agent) -> Iterator[Problem]:
    own = [rule for rule in policy.capabilities.values() if agent.possible_roles & rule.role_set]
    granted = {
        name for rule in own for each in policy.with_steps(rule) if isinstance(each, Flow) for name in each.grants
    }
    held = [
        rule for rule in policy.capabilities.values() if agent.possible_roles & rule.role_set or rule.name in granted
    ]
    untrusted, private = (next((r.name for r in held if label in r.labels), None) for label in (UNTRUSTED, PRIVATE))
    for rule in held if untrusted and private else ():
        if rule.name not in policy.flows and (fix := _missing_guard(rule)):
            yield Problem(
                rule.place,
                f"{agent.name} can read untrusted text ({untrusted}), read private data ({private}), and reach an "
                f"outside destination through {rule.name}, which nothing guards; {fix}",
            )


def _missing_guard(rule: Capability) -> str | None:
    """Returns the fix if an injected agent could send data out through a capability."""
    if any(each.reads_conversation for each in rule.expressions):
        return None
    is_approved = bool(rule.approval and rule.approval.always and not rule.approval.when)
    if isinstance(rule, ProxiedCapability) and rule.match.url.has_wildcard_host:
        may_read = any(rule.effect_of(method) is Effect.READ for method in rule.methods or ("GET",))
        is_guarded = REQUEST_URL in (rule.destinations or ()) or (is_approved and not may_read)
        return None if is_guarded else f"add destinations: [{REQUEST_URL}]"
    is_a_database = bool(rule.routes and rule.routes.dialect)
    is_guarded = not rule.may_write or is_a_database or is_approved or rule.destinations is not None
    return None if is_guarded else "list its destinations, or write destinations: [] if it has none"
