"""A rule file: who the agents and operators are, what they may do, and tests of that."""

import hashlib
from functools import cached_property, lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pillion.core.target import Subject
from pillion.policy.alerts import Alert, Webhook
from pillion.policy.attributes import Attributes
from pillion.policy.capability import Capability, Limit, Mode, Roles
from pillion.policy.flows import Flow
from pillion.policy.issuers import Issuer, JwtHolder
from pillion.policy.kinds import AnyCapability
from pillion.policy.match import Addresses, Globs, Methods, Pattern
from pillion.policy.patterns import UrlPattern
from pillion.policy.proxied import ProxiedCapability, derived_from
from pillion.policy.rule_tests import RuleTest
from pillion.policy.schema import (
    AnyCase,
    AnyNumberOf,
    FilePath,
    Model,
    Name,
    NamedEntry,
    OneOrMore,
    OrNone,
    Versioned,
    from_text,
    matching,
)
from pillion.policy.secrets import Secret, Secrets, Variable, at_most_one

PASSTHROUGH = "passthrough"  # stands for the capability in the audit of a tunnel that was not opened


@lru_cache(maxsize=16)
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

    def digest_in(self, secrets: Secrets) -> str | None:
        token = secrets.get(self.secret) if self.secret else None
        return token_digest(token) if token else self.token_sha256

    @cached_property
    def possible_roles(self) -> frozenset[str]:
        return frozenset((*self.roles, *(self.jwt.possible_roles if self.jwt else ())))


class UserTokens(Model):
    issuer: Name


class Agent(TokenHolder):
    attributes: Attributes = Field(default_factory=dict)
    asserts: AnyNumberOf[AnyCase[Literal["conversation", "user"]]] = ()
    user: UserTokens | None = None
    limit: OrNone[Limit] = None
    mode: Mode = "enforce"

    @property
    def may_have_a_user(self) -> bool:
        return bool(self.user or "user" in self.asserts)

    @cached_property
    def profile(self) -> dict[str, Any]:
        """What conditions and row filters may read."""
        return {"name": self.name, "roles": list(self.roles), **self.attributes}

    def holds(self, capability: Capability) -> bool:
        return not capability.role_set.isdisjoint(self.roles)


class Operator(TokenHolder):
    roles: Roles = ()
    slack_user: Annotated[str, matching(r"[UW][A-Z0-9]+", "a Slack member ID, like U024BE7LH")] | None = None

    def sees(self, entry: NamedEntry | None) -> bool:
        return not self.team or bool(entry and entry.team == self.team)

    @model_validator(mode="after")
    def _has_a_token(self) -> Self:
        if self.slack_user and self.jwt:
            raise ValueError("stands for many people, so it cannot have one slack_user; give that person an entry")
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
