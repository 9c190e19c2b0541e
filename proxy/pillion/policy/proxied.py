"""The capabilities for calls through the proxy: to a URL, or to an MCP server."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool, ValidationInfo, model_validator

from pillion.core.operation import Effect
from pillion.policy.capability import Capability
from pillion.policy.connectors import TokenExchange
from pillion.policy.match import Globs, Match
from pillion.policy.operations import Pin
from pillion.policy.schema import AlsoWritten, Model, NamedEntry, key_error, matching
from pillion.policy.token_budgets import Allowance
from pillion.wire.errors import Unreadable


class Aws(Model):
    service: Annotated[str, matching(r"[a-z0-9-]+", "a service's signing name, like s3")]
    region: Annotated[str, matching(r"[a-z0-9-]+", "a region, like eu-west-1")]
    actions: Globs = ()
    may_copy: StrictBool = Field(False, alias="copy")


class Git(Model):
    push: Globs = ()
    force: StrictBool = False
    delete: StrictBool = False

    @model_validator(mode="after")
    def _refs_are_whole(self) -> Self:
        for text in ("".join(each.pieces) for each in self.push):
            if not text.startswith(("refs/", "*")):
                raise key_error("push", f'must name whole refs; write "refs/heads/{text}"')
        return self


def _descriptor_set(path: Any, info: ValidationInfo) -> bytes:
    from pillion.wire.descriptors import Descriptors  # protobuf loads with the first rule that needs it

    try:
        content = (Path((info.context or {}).get("folder", ".")) / str(path)).read_bytes()
        if not Descriptors(content).methods:
            raise ValueError(f"names {path}, which describes no service")
    except (OSError, Unreadable):
        raise ValueError(f"cannot read {path}; make it with protoc --include_imports --descriptor_set_out") from None
    return content


class ProxiedCapability(Capability):
    title = "a proxied call"

    match: Match
    tokens: Allowance | None = None
    aws: Aws | None = None
    exchange: TokenExchange | None = None
    descriptor_set: Annotated[bytes, PlainValidator(_descriptor_set, json_schema_input_type=str)] | None = None

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if sum(map(bool, (self.aws, self.exchange, "authorization" in map(str.lower, self.headers)))) > 1:
            raise ValueError("takes only one of aws, exchange and the header Authorization")
        if self.aws and (self.match.is_mcp or self.match.grpc or self.match.url.is_websocket):
            raise key_error("aws", "can sign only plain HTTP requests")
        return self

    def rank_for(self, action: str | None) -> int:
        """Returns how specifically it takes a plain request with this action, or 0 if it does not."""
        if not (self.aws and self.aws.actions):
            return 0 if self.match.grpc else 1
        return max((each.rank for each in self.aws.actions if action and each.values(action) is not None), default=0)

    @cached_property
    def reads_user(self) -> bool:
        return super().reads_user or bool(self.exchange)

    @property
    def summary(self) -> str:
        actions = ", ".join("".join(each.pieces) for each in self.aws.actions) if self.aws else ""
        return f"{actions} at {self.match.url.text}" if actions else str(self.match)

    @property
    def is_served(self) -> bool:
        return False

    @property
    def methods(self) -> tuple[str, ...]:
        return self.match.method

    @property
    def path_names(self) -> tuple[str, ...]:
        return self.match.url.names

    @property
    def token_budget(self) -> Allowance | None:
        return self.tokens

    @property
    def can_watch_messages(self) -> bool:
        """Masks see each message of a WebSocket. Approval and the guards that read a body see only the handshake."""
        return self.effect is not Effect.WRITE and not (
            self.sql or self.graphql or self.budget or self.unmask or self.tokens or self.destinations is not None
        )


class GitCapability(ProxiedCapability):
    title = "a git repository"

    git: Annotated[Git, BeforeValidator(lambda git: {} if git is True else git), AlsoWritten(lambda _: {"const": True})]

    @model_validator(mode="after")
    def _git_decides_the_effect(self) -> Self:
        for key in sorted({"effect", "sql", "graphql", "unmask", "aws"} & self.model_fields_set):
            raise key_error(key, f"cannot have both git and {key}")
        return self

    @property
    def methods(self) -> tuple[str, ...]:
        return self.match.method or ("GET", "POST")

    @property
    def may_write(self) -> bool:
        return bool(self.git.push)

    @property
    def can_watch_messages(self) -> bool:
        return False


_OF_A_RESULT = (
    "name place match roles mode timeout headers identify exchange mask mask_for unmask labels trusted_fields".split()
)


class McpCapability(ProxiedCapability):
    title = "a proxied MCP server"

    pin: Pin | None = None

    @model_validator(mode="after")
    def _pins_one_tool(self) -> Self:
        if self.pin and [len(each.pieces) for each in self.match.tool] != [1]:
            raise key_error("pin", "can pin only one MCP tool, named in full")
        return self

    @cached_property
    def for_follow_ups(self) -> "McpCapability":
        """This rule for a request about one of its tasks: a read, with no arguments, whose result is the tool's."""
        kept = {key: getattr(self, key) for key in _OF_A_RESULT}
        return McpCapability.model_construct(**kept, effect=Effect.READ, approval=None, loop=None)

    @property
    def pinned_as(self) -> str | None:
        return self.pin

    @property
    def has_listings(self) -> bool:
        return True

    @property
    def only_reads(self) -> bool:
        return bool(self.sql) or not (self.match.tool or self.match.mcp)

    @property
    def can_watch_messages(self) -> bool:
        return False


def derived_from(entry: NamedEntry, name: str, keys: dict[str, Any]) -> ProxiedCapability:
    """Makes a capability that no file holds, but that follows from `entry`. It is validated like any other."""
    match = Match.model_validate(keys["match"])
    given = {key: value for key, value in keys.items() if value is not None} | {"match": match}
    capability = (McpCapability if match.is_mcp else ProxiedCapability).model_validate(given)
    return capability.model_copy(update={"name": name, "place": entry.place})
