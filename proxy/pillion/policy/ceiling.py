"""The central security team's bounds on what rule files may grant."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from pydantic import Field, StrictBool

from pillion.core.operation import Effect
from pillion.masking.spans import Kind
from pillion.policy.arguments import OrTrue
from pillion.policy.capability import Capability, Roles
from pillion.policy.data_scope import Binary, KindName, Mask
from pillion.policy.issuers import Issuer
from pillion.policy.match import SAFE_METHODS, Addresses, Globs, Methods
from pillion.policy.patterns import Host, is_within
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Operator
from pillion.policy.schema import Count, Model, Name, OneOrMore, Versioned
from pillion.policy.served import HttpCapability, SubscribeCapability
from pillion.wire.headers import METHOD_OVERRIDE


class RequiredMask(Model):
    request: OneOrMore[KindName] = ()
    response: OneOrMore[KindName] = ()
    fields: OneOrMore[str] = ()
    binary: Binary = "refuse"

    def missing_from(self, mask: Mask | None) -> Iterator[str]:
        if self.model_fields_set and self.binary == "refuse" and mask and mask.binary == "pass":
            yield "may not let binary bodies pass its mask"
        for key in "request", "response", "fields":
            needed, given = (set(getattr(each, key, ())) for each in (self, mask))
            if key != "fields":
                needed, given = ({*names, *Kind} - {"all"} if "all" in names else names for names in (needed, given))
            if missing := needed - given:
                yield f"must mask {key}: [{', '.join(sorted(missing))}]"


class RequiredApproval(Model):
    roles: Roles = ()
    approvers: Count = 1


class Bounds(Model):
    hosts: OneOrMore[Host] = ()
    methods: Methods = ()
    addresses: Addresses = ()
    mask: RequiredMask = Field(default_factory=RequiredMask)
    approval: OrTrue[RequiredApproval] = None
    passthrough: StrictBool = False
    websockets: StrictBool = False
    aws: StrictBool = False

    def covers(self, host: str, port: int) -> bool:
        return any(is_within(each, host, port) for each in self.hosts)

    def has_a_host_within(self, host: str, port: int) -> bool:
        return any(is_within((host, port), name, its_port or port) for name, its_port in self.hosts)

    def forbidden_among(self, addresses: Iterable[str]) -> set[str]:
        return set(addresses) - set(self.addresses)

    def violations(self, rule: Capability, methods: tuple[str, ...] | None) -> Iterator[str]:
        """Lists the ways in which a capability exceeds these bounds.

        `methods` is None where the rule makes no HTTP request, and empty where it takes any method.
        """
        if self.methods and methods is not None and not set(methods or ["any"]) <= set(self.methods):
            yield f"may take only the methods {', '.join(self.methods)}"
        sent = [
            *rule.headers,
            *([*rule.request.fixed, *rule.request.query] if isinstance(rule, HttpCapability) else []),
        ]
        for name in sent if self.methods or self.approval else ():
            if METHOD_OVERRIDE.fullmatch(name) or name.lower() == "_method":
                yield f"may not override its method with {name}"
        if isinstance(rule, ProxiedCapability):
            if rule.match.url.is_websocket and not self.websockets:
                yield "may not open WebSockets"
            if rule.aws and not self.aws:
                yield "may not sign with the sidecar's AWS credentials"
            for address in self.forbidden_among(rule.match.addresses):
                yield f"may not reach {address} addresses"
        for mask in rule.mask, *rule.mask_for.values():
            yield from self.mask.missing_from(mask)
        if rule.unmask and self.mask.request:
            yield "may not unmask what requests must have masked"
        yield from self._of_approval(rule, methods)

    def _of_approval(self, rule: Capability, methods: tuple[str, ...] | None) -> Iterator[str]:
        if not (needed := self.approval):
            return
        # An upstream may ignore the argument that `sql` or `graphql` checks, so only a database's own is proof.
        routes = rule.routes
        is_shown_to_read = (
            isinstance(rule, SubscribeCapability)
            or (routes and (routes.dialect or routes.only_reads))
            or (methods and set(methods) <= SAFE_METHODS)
        )
        claims_to_read = rule.effect is Effect.READ or (not rule.effect and (rule.sql or rule.graphql))
        if claims_to_read and not is_shown_to_read:
            yield "may not call itself a read, since writes need approval"
        elif rule.may_write and (not rule.approval or rule.approval.when or not rule.approval.always):
            yield "must hold every write for approval"
        elif rule.may_write and rule.approval:
            if needed.roles and not set(rule.approval.roles) <= set(needed.roles):
                yield f"may be approved only by: {', '.join(needed.roles)}"
            if rule.approval.approvers < needed.approvers:
                yield f"needs approvers: {needed.approvers}"


class Exemption(Bounds):
    """Takes the place of the general bounds, for its hosts and connectors."""

    connectors: OneOrMore[Name] = ()


class Scope(Bounds):
    """The keys that the ceiling and a team's slice of it share."""

    connectors: OneOrMore[Name] = ()
    secrets: Globs = ()
    monitor: StrictBool = False
    exceptions: tuple[Exemption, ...] = ()
    operators: dict[Name, Operator] = Field(default_factory=dict)

    def for_host(self, host: str, port: int) -> Bounds | None:
        special = next((each for each in self.exceptions if each.covers(host, port)), None)
        return special or (self if not self.hosts or self.covers(host, port) else None)

    def for_pattern(self, host: str, port: int) -> list[Bounds]:
        """Returns the bounds that apply to a URL pattern.

        A wildcard must also keep to each exception that it reaches into. Empty if it is out of bounds.
        """
        if not (own := self.for_host(host, port)):
            return []
        earlier = takewhile(lambda each: each is not own, self.exceptions)
        return [own, *(each for each in earlier if each.has_a_host_within(host, port))]

    def for_connector(self, name: str) -> Bounds | None:
        special = next((each for each in self.exceptions if name in each.connectors), None)
        return special or (self if not self.connectors or name in self.connectors else None)

    def lists_secret(self, name: str) -> bool:
        return any(each.values(name) is not None for each in self.secrets)


class Slice(Scope):
    """A team's bounds. They hold beside the ceiling's, so a key that is left out forbids nothing more."""

    passthrough: StrictBool = True
    websockets: StrictBool = True
    aws: StrictBool = True
    monitor: StrictBool = True

    def forbidden_among(self, addresses: Iterable[str]) -> set[str]:
        return super().forbidden_among(addresses) if self.addresses else set()

    def wider_than(self, ceiling: Scope) -> Iterator[tuple[str, str]]:
        """Lists each key that asks for more than the ceiling grants anywhere, with what it asks for."""
        anywhere = ceiling, *ceiling.exceptions
        asked: dict[str, list[Any]] = {
            "hosts": [host for host, port in self.hosts if not _overlaps(ceiling, host, port)],
            "connectors": [each for each in self.connectors if not ceiling.for_connector(each)],
            "methods": [m for m in self.methods if all(each.methods and m not in each.methods for each in anywhere)],
            "addresses": [a for a in self.addresses if all(a not in each.addresses for each in anywhere)],
            **{
                key: ["true"] * (getattr(self, key) and not any(getattr(each, key) for each in anywhere))
                for key in ("passthrough", "websockets", "aws")
            },
            "monitor": ["true"] * (self.monitor and not ceiling.monitor),
            "approval": ["false"] * (not self.approval and all(each.approval for each in anywhere)),
        }
        yield from ((key, str(values[0])) for key, values in asked.items() if values and key in self.model_fields_set)


def _overlaps(ceiling: Scope, host: str, port: int | None) -> bool:
    """Reports whether the ceiling allows a host. One without a port is allowed if any port of it is."""
    ports = [port] if port else {0, *(each or 0 for b in (ceiling, *ceiling.exceptions) for _, each in b.hosts)}
    return any(ceiling.for_host(host, each) for each in ports)


class Ceiling(Versioned, Scope):
    issuers: dict[Name, Issuer] = Field(default_factory=dict)
    teams: dict[Name, Slice] = Field(default_factory=dict)
