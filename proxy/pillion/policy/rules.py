"""A rule file: who the agents and operators are, what they may do, and tests of that."""

import hashlib
import math
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from pillion.core.refusal import Code
from pillion.core.target import Subject
from pillion.policy.alerts import Alert, Webhook
from pillion.policy.capability import Capability, Limit, Mode, Roles
from pillion.policy.flows import Flow
from pillion.policy.issuers import Issuer, JwtHolder
from pillion.policy.kinds import AnyCapability
from pillion.policy.match import Addresses, Globs, Methods, Pattern
from pillion.policy.patterns import UrlPattern
from pillion.policy.problems import suggestion
from pillion.policy.proxied import ProxiedCapability, derived_from
from pillion.policy.schema import FilePath, Name, NamedEntry, OneOrMore, OrNone, Versioned, from_text, matching
from pillion.policy.secrets import HeaderName, Secret, Variable, at_most_one
from pillion.wire.exact_json import Number

PASSTHROUGH = "passthrough"  # stands for the capability in the audit of a tunnel that was not opened


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text)
    except ValueError:
        raise ValueError("must be an address, or a network such as 10.2.0.0/16") from None


class TokenHolder(NamedEntry):
    roles: tuple[Name, ...] = ()
    description: str = ""
    token_env: Variable | None = None
    token_file: FilePath | None = None
    jwt: JwtHolder | None = None
    allowed_sources: OneOrMore[Annotated[IPv4Network | IPv6Network, from_text(_network)]] = ()
    token_sha256: Annotated[str, matching(r"[0-9a-fA-F]{64}", "64 hex digits"), AfterValidator(str.lower)] | None = None

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        at_most_one(self, "token_env", "token_file", "token_sha256", "jwt")
        return self

    @property
    def secret(self) -> Secret | None:
        return Secret.named(self.token_env, self.token_file)

    @cached_property
    def possible_roles(self) -> frozenset[str]:
        return frozenset((*self.roles, *(self.jwt.possible_roles if self.jwt else ())))


def _attribute(value: Any) -> Any:
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return [_attribute(item) for item in value]
    if isinstance(value, Number):
        if repr(float(value)) != value.text or not math.isfinite(value):
            raise ValueError(f'would be read as the number {float(value)}; write that, or "{value.text}" in quotes')
        return float(value)
    if not isinstance(value, str | int):
        raise ValueError("must be text, a number, true, false or a list of those")
    return value


Attributes = dict[Name, Annotated[Any, PlainValidator(_attribute)]]


class Agent(TokenHolder):
    attributes: Attributes = Field(default_factory=dict)
    limit: OrNone[Limit] = None
    mode: Mode = "enforce"

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What conditions and row filters may read."""
        return {"name": self.name, "roles": list(self.roles), **self.attributes}

    def holds(self, capability: Capability) -> bool:
        return not capability.role_set.isdisjoint(self.roles)


class Operator(TokenHolder):
    roles: Roles = ()

    @model_validator(mode="after")
    def _has_a_token(self) -> Self:
        at_most_one(self, "token_env", "token_file", "token_sha256", "jwt", required=True)
        if not self.possible_roles:
            raise ValueError('needs the key "roles"')
        return self


class Deny(NamedEntry):
    url: Pattern
    method: Methods = ()
    tool: Globs = ()
    description: str = ""

    def takes(self, method: str, subject: Subject | None = None) -> bool:
        if self.tool:
            name = subject[1].casefold() if subject and subject[0] == "tool" else None
            return name is not None and any(each.casefolded().values(name) is not None for each in self.tool)
        return not self.method or method in self.method or (method == "HEAD" and "GET" in self.method)


def _tunnel_pattern(host: str) -> UrlPattern:
    if "/" in host:
        raise ValueError("must be a host and a port, like pinned.example:443")
    return UrlPattern.parse(f"https://{host}/**")


class Passthrough(NamedEntry):
    host: Annotated[UrlPattern, from_text(_tunnel_pattern)]
    roles: Roles
    addresses: Addresses = ()
    description: str = ""

    def as_capability(self) -> ProxiedCapability:
        match = {"url": self.host.text, **({"addresses": list(self.addresses)} if self.addresses else {})}
        return derived_from(self, PASSTHROUGH, {"match": match, "roles": list(self.roles), "loop": "none"})


def _expectation(text: str) -> str:
    if text.lower() not in ("allow", *Code):
        raise ValueError(f'cannot be "{text}"{suggestion(text, ("allow", *Code))}')
    return text.lower()


_CALLS = 'like "GET https://shop.example/orders/7", "tool https://mcp.example/mcp search" or "invoke find_order"'


class RuleTest(NamedEntry):
    agent: Name | None = None
    roles: Roles = ()  # in place of an agent
    attributes: Attributes = Field(default_factory=dict)
    call: Annotated[str, matching(r"[A-Za-z]+ +\S+( +\S+)?", _CALLS)]
    data: Any = None  # text is sent as it is; anything else as JSON
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    expect: Annotated[str, AfterValidator(_expectation)]
    capability: Name | None = None

    @model_validator(mode="after")
    def _has_a_caller(self) -> Self:
        if bool(self.agent) == bool(self.roles):
            raise ValueError("takes exactly one of agent, roles")
        return self


class RuleFile(Versioned):
    agents: dict[Name, Agent] = Field(default_factory=dict)
    operators: dict[Name, Operator] = Field(default_factory=dict)
    capabilities: dict[Name, AnyCapability] = Field(default_factory=dict)
    flows: dict[Name, Flow] = Field(default_factory=dict)
    issuers: dict[Name, Issuer] = Field(default_factory=dict)
    alerts: dict[Name, Alert] = Field(default_factory=dict)
    webhooks: dict[Name, Webhook] = Field(default_factory=dict)
    deny: tuple[Deny, ...] = ()
    passthrough: tuple[Passthrough, ...] = ()
    tests: tuple[RuleTest, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _sections_may_be_empty(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
