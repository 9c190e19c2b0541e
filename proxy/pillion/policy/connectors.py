"""The `connectors` of sidecar.yaml: systems that Pillion reaches by name."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Discriminator, Field, StrictBool, Tag, model_validator

from pillion.policy.schema import AnyCase, Count, Duration, FilePath, Model, OneOrMore, from_text, key_error
from pillion.policy.secrets import HeaderName, HeaderValue, Secret, Variable, at_most_one
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url


def _url(text: str) -> Url:
    try:
        return Url.parse(text)
    except Unreadable as error:
        raise ValueError(f"is not a usable URL: {error}") from None


def _plain_url(text: str) -> Url:
    if (url := _url(text)).query is not None:
        raise ValueError("must have no query string")
    return url


PlainUrl = Annotated[Url, from_text(_plain_url)]
TextOrSecret = Annotated[
    Annotated[str, Tag("as text")] | Annotated[HeaderValue, Tag("as secret")],
    Discriminator(lambda value: "as secret" if isinstance(value, dict | HeaderValue) else "as text"),
]


class Pool(Model):
    max_size: Count = 20
    min_idle: Annotated[int, Field(strict=True, ge=0)] = 0
    wait: Duration = 0.25

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.min_idle > self.max_size:
            raise key_error("min_idle", "cannot keep more idle than its max_size")
        return self


class Breaker(Model):
    failures: Count = 10
    pause: Duration = 2


class Connected(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    pool: Pool = Field(default_factory=Pool)
    breaker: Breaker | None = None

    def secrets(self) -> Iterator[Secret]:
        return secrets_in(self)


def secrets_in(value: Any) -> Iterator[Secret]:
    """Those named anywhere in a config, by a key `x_env` or its twin `x_file`."""
    if isinstance(value, BaseModel):
        for key, item in value:
            if key.endswith("_env") and (
                secret := Secret.named(item, getattr(value, key.removesuffix("env") + "file"))
            ):
                yield secret
            yield from secrets_in(item)
    for item in value.values() if isinstance(value, dict) else ():
        yield from secrets_in(item)


class HttpConfig(Connected):
    type: Literal["http"]
    base_url: PlainUrl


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
    url: Annotated[Url, from_text(_url)] | None = None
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


_BUILT_IN = {"http": "http", "function": "function", "mcp": "mcp"}


def _tag(config: Any) -> str:
    kind = config.get("type") if isinstance(config, dict) else getattr(config, "type", None)
    return f"of {_BUILT_IN.get(str(kind), 'a plugin')}"


ConnectorConfig = Annotated[
    Annotated[HttpConfig, Tag("of http")]
    | Annotated[FunctionConfig, Tag("of function")]
    | Annotated[McpConfig, Tag("of mcp")]
    | Annotated[PluginConfig, Tag("of a plugin")],
    Discriminator(_tag),
]
