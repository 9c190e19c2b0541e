"""Holds a policy's rules against its ceiling."""

from collections.abc import Iterator

from pillion.policy.capability import Capability
from pillion.policy.ceiling import Ceiling
from pillion.policy.connectors import Web
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.policy.schema import Placed


def past_the_ceiling(policy: Policy) -> Iterator[Problem]:
    if not (ceiling := policy.ceiling):
        return
    found: list[tuple[Placed, str]] = [
        (each, "may not have mode: monitor") for each in policy.monitored if not ceiling.monitor
    ]
    found += [(rule, breach) for rule in policy.capabilities.values() for breach in breaches(rule, ceiling, policy)]
    for rule in (tunnel.as_capability() for tunnel in policy.passthrough):
        bounds = ceiling.for_host(rule.match.url.host, rule.match.url.port)
        if not bounds or not bounds.passthrough or not set(rule.match.addresses) <= set(bounds.addresses):
            found.append((rule, f"may not leave tunnels to {rule.match.url.host} unopened"))
    for entry, breach in found:
        yield Problem(
            entry.place, f"{entry.name} goes past the ceiling: it {breach}; narrow it, or ask for an exception"
        )


def breaches(rule: Capability, ceiling: Ceiling, policy: Policy) -> Iterator[str]:
    for url in rule.callback.url if rule.callback else ():
        if not ceiling.for_host(url.host, url.port):
            yield f"may not call back to {url.host}"
    if not rule.connector:
        bounds, methods = ceiling.for_host(rule.match.url.host, rule.match.url.port), rule.match.method
        yield from (
            bounds.breaches(rule, ("POST",) if rule.match.is_mcp else methods)
            if bounds
            else [f"may not reach {rule.match.url.host}"]
        )
    for name in rule.connector.weights if rule.connector else ():
        bounds, config = ceiling.for_connector(name), policy.config.connectors.get(name)
        if bounds is ceiling and isinstance(config, Web) and name not in ceiling.connectors:
            bounds = ceiling.for_host(config.base_url.host, config.base_url.port)
        yield from (
            bounds.breaches(rule, (rule.request.method,) if rule.request else None)
            if bounds
            else [f"may not use {name}"]
        )
