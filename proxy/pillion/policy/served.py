"""The capabilities that a connector serves, with one type for each thing that a connector can be asked to do."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal, Self

from pydantic import field_validator, model_validator

from pillion.core.operation import Effect
from pillion.policy.capability import Capability, with_two_minutes
from pillion.policy.data_scope import Sql
from pillion.policy.match import SAFE_METHODS
from pillion.policy.operations import Pin, Publish, Query, Request, Subscribe
from pillion.policy.problems import suggestion
from pillion.policy.routes import Routed, Routes
from pillion.policy.schema import AnyCase, Count, key_error
from pillion.policy.token_budgets import Allowance


class ServedCapability(Capability):
    connector: Routed
    fallback: AnyCase[Literal["reject", "retry_other"]] = "reject"
    tool: str | None = None  # the connector's name for it, if that is not the capability's

    @property
    def routes(self) -> Routes:
        return self.connector

    @property
    def tool_name(self) -> str:
        return self.tool or self.name

    @property
    def only_reads(self) -> bool:
        return bool(self.sql) or self.connector.only_reads

    @property
    def declared_arguments(self) -> set[str] | None:
        """The only arguments that it takes, or None if its connector decides that."""
        return None

    @model_validator(mode="after")
    def _takes_its_destinations(self) -> Self:
        named = (name.partition(".")[0] for name in self.destinations or ())
        return self if self.declared_arguments is None else self._needs_declared(named)

    def _needs_declared(self, names: Iterable[str]) -> Self:
        declared = self.declared_arguments or ()
        for name in names:
            if name not in declared and not name.startswith(("agent.", "user.")):
                raise key_error("params", f'needs "{name}" among its params{suggestion(name, declared)}')
        return self


class ToolCapability(ServedCapability):
    title = "a connector's tool"


class McpToolCapability(ToolCapability):
    title = "a tool of an MCP connector"

    pin: Pin | None = None

    @property
    def pinned_as(self) -> str | None:
        return self.pin


class ModelCapability(ServedCapability):
    title = "a model"

    tokens: Allowance | None = None

    _takes_its_time = field_validator("timeout", mode="before")(with_two_minutes)

    @property
    def token_budget(self) -> Allowance | None:
        return self.tokens


class SqlCapability(ServedCapability):
    title = "free SQL, which takes max_rows under sql"

    sql: Sql


class QueryCapability(ServedCapability):
    title = "a query"

    query: Query
    max_rows: Count = 1000

    @model_validator(mode="after")
    def _fits_its_query(self) -> Self:
        if not self.query.is_read and self.effect is Effect.READ:
            raise key_error("effect", "has a query that is not one SELECT, so it cannot be a read")
        if not self.query.is_read and self.connector.kind == "spreadsheet":
            raise key_error("query", "has a query that is not one SELECT, and a spreadsheet is only read")
        return self._needs_declared(self.query.names)

    @cached_property
    def reads_user(self) -> bool:
        return super().reads_user or any(name.startswith("user.") for name in self.query.names)

    @property
    def only_reads(self) -> bool:
        return self.query.is_read

    @property
    def declared_arguments(self) -> set[str]:
        return set(self.params.properties if self.params else ())


class HttpCapability(ServedCapability):
    title = "an HTTP request"

    request: Request

    @model_validator(mode="after")
    def _fits_its_path(self) -> Self:
        return self._needs_declared(self.request.holes)

    @property
    def only_reads(self) -> bool:
        return bool(self.sql) or self.request.method in SAFE_METHODS

    @property
    def declared_arguments(self) -> set[str]:
        return set(self.params.properties if self.params else ())


class PublishCapability(ServedCapability):
    title = "publishing"

    publish: Publish

    @property
    def declared_arguments(self) -> set[str]:
        return {"subject", "message"}


class SubscribeCapability(ServedCapability):
    title = "a subscription"

    subscribe: Subscribe

    @model_validator(mode="after")
    def _fits_its_connector(self) -> Self:
        if fault := self.subscribe.fault_for(self.connector.kind):
            raise key_error("subscribe", f"subscribes, and {fault}")
        return self

    @property
    def summary(self) -> str:
        return f"subscribe {self.name}"

    @property
    def is_invoked(self) -> bool:
        return False

    @property
    def only_reads(self) -> bool:
        return True
