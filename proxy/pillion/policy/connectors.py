"""The `connectors` of sidecar.yaml: systems that Pillion reaches by name."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    Discriminator,
    Field,
    PlainValidator,
    StrictBool,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pillion.policy.match import Pattern
from pillion.policy.problems import suggestion
from pillion.policy.schema import (
    AnyCase,
    Count,
    Duration,
    FilePath,
    Model,
    Name,
    OneOrMore,
    from_text,
    key_error,
    matching,
)
from pillion.policy.secrets import HeaderName, HeaderValue, Secret, Variable, at_most_one, secret_of, secrets_in
from pillion.sql.terms import Dialect
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

ENTRY_POINTS = "pillion.connectors"
_WEB_POOL = 512


def _url(text: str) -> Url:
    try:
        return Url.parse(text)
    except Unreadable as error:
        raise ValueError(f"is not a usable URL: {error}") from None


def _plain_url(text: str) -> Url:
    if (url := _url(text)).query is not None:
        raise ValueError("must have no query string")
    return url


AnyUrl = Annotated[Url, from_text(_url)]
PlainUrl = Annotated[Url, from_text(_plain_url)]
TextOrSecret = Annotated[
    Annotated[str, Tag("as text")] | Annotated[HeaderValue, Tag("as secret")],
    Discriminator(lambda value: "as secret" if isinstance(value, dict | HeaderValue) else "as text"),
]


class Pool(Model):
    max_size: Count = 20
    min_idle: Annotated[int, Field(strict=True, ge=0)] = 0
    wait: Duration = 0.25
    max_subscribers: Count = 50

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.min_idle > self.max_size:
            raise key_error("min_idle", "cannot keep more idle than its max_size")
        return self


class Breaker(Model):
    failures: Count = 10
    pause: Duration = 2


class Connected(Model):
    description: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    pool: Pool = Field(default_factory=Pool)
    breaker: Breaker | None = None

    @model_validator(mode="after")
    def _secrets_are_named_once(self) -> Self:
        list(self.secrets())
        return self

    def secrets(self) -> Iterator[Secret]:
        return secrets_in(self)


class Jwt(Model):
    key_env: Variable | None = None
    key_file: FilePath | None = None
    algorithm: Literal["HS256", "RS256", "ES256", "EdDSA"] = "HS256"
    key_id: str | None = None
    issuer: str = "pillion"
    audience: str | None = None
    lifetime: Duration = 60


class OAuth(Model):
    token_url: PlainUrl
    client_id: str
    client_secret_env: Variable | None = None
    client_secret_file: FilePath | None = None
    scope: str | None = None
    audience: str | None = None
    send_secret_in: AnyCase[Literal["header", "body"]] = "header"


class TokenExchange(OAuth):
    """Exchanges the end user's token for an upstream's, as RFC 8693 has it."""

    resource: str | None = None
    subject_token_type: AnyCase[Literal["access_token", "id_token", "jwt"]] = "access_token"

    @model_validator(mode="after")
    def _has_a_secret(self) -> Self:
        secret_of(self, "client_secret")
        return self


class Web(Connected):
    base_url: PlainUrl
    pool: Pool = Field(default_factory=lambda: Pool(max_size=_WEB_POOL))
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    jwt: Jwt | None = None
    oauth: OAuth | None = None
    exchange: TokenExchange | None = None
    health: Annotated[str, matching(r"/\S*", "a path, like /healthz")] | None = None

    @field_validator("pool", mode="before")
    @classmethod
    def _stays_large(cls, pool: Any) -> Any:
        return {"max_size": _WEB_POOL} | pool if isinstance(pool, dict) else pool

    @model_validator(mode="after")
    def _one_bearer(self) -> Self:
        at_most_one(self, "jwt", "oauth", "exchange")
        return self


class HttpConfig(Web):
    type: Literal["http"]


class ModelConfig(Web):
    """An OpenAI-compatible endpoint."""

    optional_secrets = frozenset({"api_key"})
    type: Literal["model", "embedding"]
    model: str
    api_key_env: Variable | None = None
    api_key_file: FilePath | None = None


class KnowledgeConfig(Connected):
    """Passages and their vectors: in a file, or in PostgreSQL with pgvector."""

    optional_secrets = frozenset({"url"})
    type: Literal["knowledge"]
    embedding: Name
    path: FilePath | None = None
    url_env: Variable | None = None
    url_file: FilePath | None = None
    collection: Annotated[str, matching(r"[a-z][a-z0-9_]{0,39}", "a short name in lower case")] = "default"
    passage_size: Annotated[int, Field(strict=True, ge=100, le=32_000)] = 800

    @model_validator(mode="after")
    def _one_store(self) -> Self:
        at_most_one(self, "path", "url_env", "url_file", required=True)
        return self


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("must be an encoding, like utf-8, utf-16, gb18030 or cp1252") from None
    return name


class SpreadsheetConfig(Connected):
    type: Literal["spreadsheet"]
    path: FilePath
    encoding: Annotated[str, from_text(_encoding)] = "utf-8"
    header_row: Count | None = None
    first_row: Count | None = None
    last_row: Count | None = None
    totals: AnyCase[Literal["drop", "keep"]] | None = None
    text_among_numbers: AnyCase[Literal["empty", "keep"]] | None = None
    date_order: AnyCase[Literal["dmy", "mdy"]] | None = None
    decimal: Literal[".", ","] | None = None


class ServerConfig(Connected):
    """A database or a broker, whose URL holds its password."""

    type: Literal["postgres", "mysql", "amqp", "nats"]
    url_env: Variable | None = None
    url_file: FilePath | None = None


class SqliteConfig(Connected):
    type: Literal["sqlite"]
    path: FilePath


class GrpcConfig(Connected):
    type: Literal["grpc"]
    target: Annotated[str, matching(r"[^/\s]+:\d+", "a host and a port")]
    tls: StrictBool = True
    descriptor_set: FilePath | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)


class RemoteConfig(Connected):
    type: Literal["remote"]
    token_env: Variable | None = None
    token_file: FilePath | None = None
    at: OneOrMore[Pattern] = ()
    heartbeat: Duration = 30
    stale_after: Duration = 120


class FunctionConfig(Connected):
    type: Literal["function"]
    path: FilePath | None = None
    package: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        at_most_one(self, "path", "package", required=True)
        return self


class McpConfig(Connected):
    type: Literal["mcp"]
    command: OneOrMore[str] | None = None
    cwd: FilePath = Field(Path(), validate_default=True)
    env: dict[Variable, TextOrSecret] = Field(default_factory=dict)
    show_stderr: StrictBool = False
    trusted: StrictBool = False
    url: AnyUrl | None = None
    transport: AnyCase[Literal["http", "sse"]] = "http"
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        at_most_one(self, "command", "url", required=True)
        return self


class PluginConfig(Connected):
    type: str
    options: dict[str, Any] = Field(default_factory=dict)
    secret_options: dict[str, HeaderValue] = Field(default_factory=dict)


DIALECTS = {
    "postgres": Dialect.POSTGRES,
    "mysql": Dialect.MYSQL,
    "sqlite": Dialect.SQLITE,
    "spreadsheet": Dialect.SQLITE,
}
_BUILT_IN = (
    HttpConfig
    | ServerConfig
    | SqliteConfig
    | GrpcConfig
    | RemoteConfig
    | FunctionConfig
    | McpConfig
    | ModelConfig
    | KnowledgeConfig
    | SpreadsheetConfig
)
_BY_TYPE = {name: model for model in get_args(_BUILT_IN) for name in get_args(model.model_fields["type"].annotation)}


def _of_its_type(written: Any, info: ValidationInfo) -> Any:
    kind = str(written.get("type")) if isinstance(written, dict) else ""
    if kind.lower() in _BY_TYPE:
        return _BY_TYPE[kind.lower()].model_validate(written | {"type": kind.lower()}, context=info.context)
    installed = entry_points(group=ENTRY_POINTS).names
    if isinstance(written, dict) and "type" in written and kind not in installed:
        raise key_error("type", f'cannot have the type "{kind}"{suggestion(kind, [*_BY_TYPE, *installed])}')
    return PluginConfig.model_validate(written, context=info.context)


if TYPE_CHECKING:
    ConnectorConfig = _BUILT_IN | PluginConfig
else:
    ConnectorConfig = Annotated[Any, PlainValidator(_of_its_type, json_schema_input_type=_BUILT_IN | PluginConfig)]
