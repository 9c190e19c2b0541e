"""Holds a policy's rules against its ceiling."""

import os
from collections.abc import Iterator
from pathlib import Path

from pillion.policy.capability import Capability
from pillion.policy.ceiling import Bounds, Scope, Slice
from pillion.policy.connectors import Web
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.policy.schema import NamedEntry
from pillion.policy.secrets import secrets_in
from pillion.policy.served import HttpCapability


def ceiling_violations(policy: Policy) -> Iterator[Problem]:
    for ceiling, title in zip(policy.ceilings, ("the ceiling", f"the ceiling of {policy.team}"), strict=False):
        for entry, breach in _breaches(policy, ceiling):
            yield Problem(
                entry.place, f"{entry.name} goes past {title}: it {breach}; narrow it, or ask for an exception"
            )
    for operator in policy.operators.values() if policy.ceiling else ():
        # A team could otherwise sign the operator's tokens.
        if operator.jwt and policy.ceiling and operator.jwt.issuer not in policy.ceiling.issuers:
            yield Problem(operator.place, f"{operator.name} needs its issuer in the ceiling's file; move it there")


def _breaches(policy: Policy, ceiling: Scope) -> list[tuple[NamedEntry, str]]:
    found: list[tuple[NamedEntry, str]] = [
        (each, "may not have mode: monitor") for each in policy.monitored if not ceiling.monitor
    ]
    found += [(rule, breach) for rule in policy.capabilities.values() for breach in violations(rule, ceiling, policy)]
    for rule in (tunnel.as_capability() for tunnel in policy.passthrough):
        url, addresses = rule.match.url, set(rule.match.addresses)
        bounds = ceiling.for_pattern(url.host, url.port)
        if not bounds or not all(each.passthrough and not each.forbidden_among(addresses) for each in bounds):
            found.append((rule, f"may not leave tunnels to {url.host} unopened"))
    for hook in policy.webhooks.values():
        if hook.url and hook.team == policy.team and not ceiling.for_host(hook.url.host, hook.url.port):
            found.append((hook, f"may not reach {hook.url.host}"))
    return [*found, *_forbidden_secrets(policy, ceiling)]


def _forbidden_secrets(policy: Policy, ceiling: Scope) -> Iterator[tuple[NamedEntry, str]]:
    """Lists secrets that a rule may not name.

    A rule can send a secret anywhere, so it may not name one with which its author could act as an operator.
    """
    issuers = [policy.issuers[name] for name in policy.ceiling.issuers] if policy.ceiling else []
    central = {policy.connector_places[""].file, *(each.place.file for each in (*policy.operators.values(), *issuers))}
    operators = (each.secret for each in policy.operators.values() if each.secret)
    signing_in = (secret for each in issuers for secret in secrets_in(each.sign_in))
    own = *operators, *signing_in, *policy.config.shared.secrets(), *secrets_in(policy.config.slack)
    reserved = {each.source for each in own}
    # With a connector's secret, a team could go round the bounds on connectors.
    of_connectors = {secret.source for each in policy.config.connectors.values() for secret in each.secrets()}
    for entry, secret in policy.own_secrets():
        if entry.place.file in central:
            continue
        is_own = secret.source in reserved or (
            secret.file and Path(secret.source).is_relative_to(policy.config.data.resolve())
        )
        must_be_listed = ceiling.secrets or (isinstance(ceiling, Slice) and secret.source in of_connectors)
        if is_own or (must_be_listed and not ceiling.lists_secret(secret.env or os.path.normpath(secret.file or ""))):
            yield entry, f"may not read {secret}"


def violations(rule: Capability, ceiling: Scope, policy: Policy) -> Iterator[str]:
    for url in rule.callback.url if rule.callback else ():
        if not ceiling.for_host(url.host, url.port):
            yield f"may not call back to {url.host}"
    if (exchange := getattr(rule, "exchange", None)) and not ceiling.for_host(
        exchange.token_url.host, exchange.token_url.port
    ):
        yield f"may not send the user's token to {exchange.token_url.host}"
    if isinstance(rule, Flow):  # it reaches nothing but capabilities
        return
    methods = _methods_of(rule)
    is_monitored = any(each is rule or (isinstance(each, Agent) and each.holds(rule)) for each in policy.monitored)
    for forbidden, all_bounds in _targets(rule, ceiling, policy):
        if not all_bounds:
            yield forbidden
        yield from dict.fromkeys(breach for bounds in all_bounds for breach in bounds.violations(rule, methods))
        if is_monitored and rule.may_write and any(bounds.approval for bounds in all_bounds):
            yield "must hold every write for approval, which monitor mode passes over"


def _methods_of(rule: Capability) -> tuple[str, ...] | None:
    if not isinstance(rule, ProxiedCapability):
        return (rule.request.method,) if isinstance(rule, HttpCapability) else None
    return ("POST",) if rule.match.is_mcp else rule.methods


def _targets(rule: Capability, ceiling: Scope, policy: Policy) -> Iterator[tuple[str, list[Bounds]]]:
    """Returns the bounds on each place that it reaches, and what to say if it may not go there at all."""
    if isinstance(rule, ProxiedCapability):
        url = rule.match.url
        yield f"may not reach {url.host}", ceiling.for_pattern(url.host, url.port)
    for name in rule.routes.weights if rule.routes else ():
        yield f"may not use {name}", list(filter(None, [bounds_on_connector(name, ceiling, policy)]))


def bounds_on_connector(name: str, ceiling: Scope, policy: Policy) -> Bounds | None:
    bounds, config = ceiling.for_connector(name), policy.config.connectors.get(name)
    if bounds is ceiling and isinstance(config, Web):
        bounds = ceiling.for_host(config.base_url.host, config.base_url.port)
        return bounds or (ceiling if name in ceiling.connectors else None)
    return bounds


def may_use(policy: Policy, connector: str) -> bool:
    return all(bounds_on_connector(connector, each, policy) for each in policy.ceilings)
