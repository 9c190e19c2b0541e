"""sidecar.yaml: where Pillion listens, what it keeps, and what it connects to."""

import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, StrictBool, model_validator

from pillion.policy.connectors import Breaker, ConnectorConfig, KnowledgeConfig, PlainUrl
from pillion.policy.listen import Listen, Listener
from pillion.policy.patterns import Host
from pillion.policy.problems import suggestion
from pillion.policy.schema import (
    AnyCase,
    Count,
    Duration,
    FilePath,
    Model,
    Name,
    OneOrMore,
    OrNone,
    Size,
    Versioned,
    key_error,
)
from pillion.policy.secrets import HeaderName, HeaderValue, Secret, Variable, at_most_one, secret_of, secrets_in

# The keys that are read once, at start. A change to any other takes effect on reload.
NEED_A_RESTART = (
    "listen",
    "admin",
    "grpc",
    "postgres",
    "data",
    "tls",
    "audit",
    "shared",
    "rule_store",
    "instance",
    "drain",
    "log_level",
)


class KeyPair(Model):
    cert: FilePath
    key_file: FilePath


class ClientCert(KeyPair):
    host: Host

    def secrets(self) -> tuple[Secret, Secret]:
        return Secret(file=self.cert), Secret(file=self.key_file)


class UpstreamProxy(Model):
    url: PlainUrl | None = None
    url_env: Variable | None = None  # with its user and password in it
    url_file: FilePath | None = None
    no_proxy: OneOrMore[AnyCase[str]] = ()

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        at_most_one(self, "url", "url_env", "url_file", required=True)
        return self


class SharedServer(Model):
    url_env: Variable | None = None
    url_file: FilePath | None = None
    max_connections: Count = 4

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        secret_of(self, "url")
        return self


class Shared(Model):
    redis: SharedServer | None = None
    postgres: SharedServer | None = None
    key_env: Variable | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _a_ledger_has_a_key(self) -> Self:
        at_most_one(self, "key_env", "key_file", required=bool(self.postgres))
        return self

    @property
    def key(self) -> Secret | None:
        return Secret.named(self.key_env, self.key_file)

    def secrets(self) -> Iterator[Secret]:
        yield from (*secrets_in(self.redis), *secrets_in(self.postgres), *filter(None, [self.key]))


class Slack(Model):
    signing_secret_env: Variable | None = None
    signing_secret_file: FilePath | None = None
    team_id: str  # members' IDs are unique only within a workspace

    @model_validator(mode="after")
    def _has_a_secret(self) -> Self:
        secret_of(self, "signing_secret")
        return self


class Admin(Model):
    tls: KeyPair | None = None
    listen: Listener = Listen("127.0.0.1", 8119)
    public_url: PlainUrl | None = None  # for links to the console


class Grpc(Model):
    listen: Listener


class PostgresPort(Model):
    listen: Listener


class Tls(Model):
    bundle: FilePath = Field(Path("ca-bundle.pem"), validate_default=True)
    upstream_ca: FilePath | None = None
    ca_cert: FilePath | None = None
    ca_key_file: FilePath | None = None
    also_trust: FilePath | None = None  # a CA that is to come, or has just gone
    listener: KeyPair | None = None

    @model_validator(mode="after")
    def _certificate_comes_with_its_key(self) -> Self:
        if bool(self.ca_cert) != bool(self.ca_key_file):
            raise ValueError("needs both ca_cert and ca_key_file, or neither")
        return self


class Otlp(Model):
    endpoint: PlainUrl
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)


class Retention(Model):
    max_age: Duration = 90 * 86400
    max_size: Size = 1024**3


class Audit(Model):
    otlp: Otlp | None = None
    retention: Retention = Field(default_factory=Retention)


class ConversationLimits(Model):
    idle: Duration = 30 * 86400
    max_count: Count = 1_000_000  # for each agent
    max_size: Size = 256 * 1024**2


class Config(Versioned):
    listen: Listener = Listen("127.0.0.1", 8118)
    admin: Admin = Field(default_factory=Admin)
    slack: Slack | None = None
    grpc: Grpc | None = None
    postgres: PostgresPort | None = None
    rules: FilePath = Field(Path("rules"), validate_default=True)
    rule_store: AnyCase[Literal["files", "postgres"]] = "files"
    ceiling: FilePath | None = None
    flow_nodes: FilePath | None = None
    data: FilePath = Field(Path(".pillion"), validate_default=True)
    tls: Tls = Field(default_factory=dict, validate_default=True)
    audit: Audit = Field(default_factory=Audit)
    conversations: ConversationLimits = Field(default_factory=ConversationLimits)
    shared: Shared = Field(default_factory=Shared)
    upstream_proxy: UpstreamProxy | None = None
    client_certs: tuple[ClientCert, ...] = ()
    connectors: dict[Name, ConnectorConfig] = Field(default_factory=dict)
    breaker: OrNone[Breaker] = Field(default_factory=Breaker)
    public_url: PlainUrl | None = None
    default_agent: Name | None = None
    max_pending_requests: Count = 2048
    max_body: Size = 16 * 1024**2
    max_buffered: Size = 96 * 1024**2
    drain: Duration = 25
    instance: Name = Field(default_factory=socket.gethostname)
    debug_context: StrictBool = False
    log_level: AnyCase[Literal["debug", "info", "warning", "error"]] = "info"

    @model_validator(mode="after")
    def _knowledge_has_an_embedding(self) -> Self:
        known = [name for name, each in self.connectors.items() if each.type == "embedding"]
        for name, each in self.connectors.items():
            if isinstance(each, KnowledgeConfig) and each.embedding not in known:
                lack = f'has no embedding connector "{each.embedding}", which {name} names'
                raise key_error("connectors", lack + suggestion(each.embedding, known))
        return self

    @model_validator(mode="after")
    def _the_rule_store_exists(self) -> Self:
        if self.rule_store == "postgres" and not self.shared.postgres:
            raise key_error("rule_store", "needs shared.postgres, since rule_store: postgres keeps the rules there")
        return self

    @property
    def listeners(self) -> tuple[Listen, ...]:
        return self.listen, *(each.listen for each in (self.admin, self.grpc, self.postgres) if each)

    def secrets(self) -> Iterator[Secret]:
        yield from (header.secret for header in self.audit.otlp.headers.values()) if self.audit.otlp else ()
        yield from (*self.shared.secrets(), *secrets_in(self.upstream_proxy), *secrets_in(self.slack))
        yield from (secret for each in self.client_certs for secret in each.secrets())
