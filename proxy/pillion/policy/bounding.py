"""Holds a policy's rules against its ceiling."""

import os
from collections.abc import Iterator
from pathlib import Path

from pillion.policy.capability import Capability
from pillion.policy.ceiling import Bounds, Ceiling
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
    if not (ceiling := policy.ceiling):
        return
    found: list[tuple[NamedEntry, str]] = [
        (each, "may not have mode: monitor") for each in policy.monitored if not ceiling.monitor
    ]
    found += [(rule, breach) for rule in policy.capabilities.values() for breach in violations(rule, ceiling, policy)]
    for rule in (tunnel.as_capability() for tunnel in policy.passthrough):
        url, addresses = rule.match.url, set(rule.match.addresses)
        bounds = ceiling.for_pattern(url.host, url.port)
        if not bounds or not all(each.passthrough and addresses <= set(each.addresses) for each in bounds):
            found.append((rule, f"may not leave tunnels to {url.host} unopened"))
    for hook in policy.webhooks.values():
        if hook.url and not ceiling.for_host(hook.url.host, hook.url.port):
            found.append((hook, f"may not reach {hook.url.host}"))
    found += _forbidden_secrets(policy, ceiling)
    for operator in policy.operators.values():
        if operator.jwt and operator.jwt.issuer not in ceiling.issuers:  # a team could otherwise sign its tokens
            yield Problem(operator.place, f"{operator.name} needs its issuer in the ceiling's file; move it there")
    for entry, breach in found:
        yield Problem(
            entry.place, f"{entry.name} goes past the ceiling: it {breach}; narrow it, or ask for an exception"
        )


def _forbidden_secrets(policy: Policy, ceiling: Ceiling) -> Iterator[tuple[NamedEntry, str]]:
    """Lists secrets that a rule may not name.

    A rule can send a secret anywhere, so it may not name one with which its author could act as an operator.
    """
    central = {policy.connector_places[""].file, *(each.place.file for each in policy.operators.values())}
    central |= {policy.issuers[name].place.file for name in ceiling.issuers}
    operators = (each.secret for each in policy.operators.values() if each.secret)
    signing_in = (secret for each in ceiling.issuers.values() for secret in secrets_in(each.sign_in))
    own = *operators, *signing_in, *policy.config.shared.secrets(), *secrets_in(policy.config.slack)
    reserved = {each.env or os.path.realpath(each.file or "") for each in own}
    for entry, secret in policy.secrets():
        if entry.place.file in central:
            continue
        name, real = (
            secret.env or os.path.normpath(secret.file or ""),
            secret.env or os.path.realpath(secret.file or ""),
        )
        is_own = real in reserved or (secret.file and Path(real).is_relative_to(policy.config.data.resolve()))
        if is_own or (ceiling.secrets and all(each.values(name) is None for each in ceiling.secrets)):
            yield entry, f"may not read {secret}"


def violations(rule: Capability, ceiling: Ceiling, policy: Policy) -> Iterator[str]:
    for url in rule.callback.url if rule.callback else ():
        if not ceiling.for_host(url.host, url.port):
            yield f"may not call back to {url.host}"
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
    return ("POST",) if rule.match.is_mcp else rule.match.method


def _targets(rule: Capability, ceiling: Ceiling, policy: Policy) -> Iterator[tuple[str, list[Bounds]]]:
    """Returns the bounds on each place that it reaches, and what to say if it may not go there at all."""
    if isinstance(rule, ProxiedCapability):
        url = rule.match.url
        yield f"may not reach {url.host}", ceiling.for_pattern(url.host, url.port)
    for name in rule.routes.weights if rule.routes else ():
        bounds, config = ceiling.for_connector(name), policy.config.connectors.get(name)
        if bounds is ceiling and isinstance(config, Web):
            bounds = ceiling.for_host(config.base_url.host, config.base_url.port)
            bounds = bounds or (ceiling if name in ceiling.connectors else None)
        yield f"may not use {name}", [bounds] if bounds else []
