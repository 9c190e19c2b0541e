"""A capability: one thing that some roles may do, and the guards that watch it."""

import math
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, ValidationInfo, field_validator, model_validator

from pillion.call import Effect
from pillion.policy.arguments import Allowance, Budget, GraphQl, OrTrue, Parameters
from pillion.policy.conditions import Condition, When
from pillion.policy.data_scope import Mask, Sql
from pillion.policy.match import BY_NAME, SAFE_METHODS, Match
from pillion.policy.operations import OPERATIONS, Callback, Publish, Query, Request, Subscribe
from pillion.policy.problems import suggestion
from pillion.policy.routes import Routed
from pillion.policy.schema import (
    AnyCase,
    Count,
    Duration,
    Model,
    Name,
    NamedEntry,
    OneOrMore,
    OrNone,
    Role,
    key_error,
    matching,
)
from pillion.policy.secrets import HeaderName, HeaderValue
from pillion.wire.headers import HOP_BY_HOP

Roles = OneOrMore[Role]
Mode = AnyCase[Literal["enforce", "monitor"]]
_OPERATIONS = ("query", "sql", "request", "publish", "subscribe")


class Limit(Model):
    qps: Annotated[float, Field(strict=True, ge=0.00001, le=1e9)]
    burst: Count | None = None

    @cached_property
    def window(self) -> tuple[int, int]:
        """So many calls in so many whole seconds: exactly `qps` in the long run, and as near `burst` as that allows."""
        rate = Fraction(str(float(self.qps)))
        wanted = self.burst or math.ceil(self.qps)
        if (seconds := round(wanted / self.qps)) and math.isclose(seconds * self.qps, wanted, rel_tol=0.002):
            return wanted, seconds  # 0.0167 is one a minute
        steps = max(1, round(wanted / rate.numerator))
        return steps * rate.numerator, steps * rate.denominator

    def __str__(self) -> str:
        return "{} call(s) in {} s".format(*self.window)


class Timeout(Model):
    connect: Duration = 1.5
    read: Duration = 60
    idle: Duration | None = None

    @cached_property
    def between_events(self) -> float:
        """An event stream is quiet by nature, so the default `read` does not hold for it."""
        return self.idle or (self.read if "read" in self.model_fields_set else 300)


BRIEF = Timeout.model_construct(read=5)  # for Pillion's own requests: webhooks, callbacks, keys and health checks


class Approval(Model):
    roles: Roles = ("approver",)
    expires: Duration | None = None
    when: When | None = None
    approvers: Count = 1
    notify: OneOrMore[Name] = ()
    wait: Duration | None = None  # how long the agent's connection is held for a decision


class Retry(Model):
    window: Duration = 600
    keep: Duration = 86400
    allow_retry: Annotated[int, Field(strict=True, ge=0)] = 1
    safe_statuses: tuple[Annotated[int, Field(strict=True, ge=400, le=599)], ...] = (429,)
    idempotent: StrictBool = False


class Loop(Model):
    failures: Count = 5
    within: Duration = 10
    pause: Duration = 10


class Reflect(Model):
    model: Name  # a connector
    timeout: Duration = 30

    @field_validator("model")
    @classmethod
    def _is_a_model(cls, name: str, info: ValidationInfo) -> str:
        known = [key for key, each in (info.context or {})["connectors"].items() if each.type == "model"]
        if name not in known:
            raise ValueError(f'names "{name}", which is not a model connector of the config{suggestion(name, known)}')
        return name


class Capability(NamedEntry):
    description: str = ""
    match: Match = Field(default_factory=lambda: BY_NAME)
    connector: Routed | None = None
    fallback: AnyCase[Literal["reject", "retry_other"]] = "reject"
    tool: str | None = None  # the connector's name for it, if that is not the capability's
    query: Query | None = None
    max_rows: Count = 1000
    request: Request | None = None
    publish: Publish | None = None
    subscribe: Subscribe | None = None
    callback: Callback | None = None
    pin: Annotated[str, matching(r"sha256:[0-9a-f]{64}", "what `pillion pin` prints")] | None = None
    roles: Roles
    mode: Mode = "enforce"
    effect: AnyCase[Effect] | None = None
    limit: OrNone[Limit] = None
    timeout: Timeout = Field(default_factory=Timeout, validate_default=True)
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    identify: StrictBool = False
    mask: OrNone[Mask] = None
    mask_for: dict[Name, OrNone[Mask]] = Field(default_factory=dict)
    unmask: OneOrMore[AnyCase[str]] = ()
    allow_masked: StrictBool = False
    params: Parameters | None = None
    when: When | None = None
    budget: Budget | None = None
    tokens: Allowance | None = None
    reflect: OrNone[Reflect] = None
    graphql: OrTrue[GraphQl] = None
    sql: Sql | None = None
    approval: OrNone[Approval] = Field(default_factory=Approval)
    retry: OrNone[Retry] = Field(default_factory=Retry)
    loop: OrNone[Loop] = Field(default_factory=Loop)

    @field_validator("sql", mode="before")
    @classmethod
    def _a_connector_knows_its_dialect(cls, sql: Any, info: ValidationInfo) -> Any:
        if not isinstance(sql, dict) or not (routes := info.data.get("connector")):
            return sql
        if routes.dialect and str(sql.get("dialect", routes.dialect)).lower() != routes.dialect:
            raise ValueError(f"has another dialect than its connector, which is {routes.dialect}")
        return {"field": "sql", **({"dialect": routes.dialect} if routes.dialect else {}), **sql}

    @field_validator("timeout", mode="before")
    @classmethod
    def _models_take_their_time(cls, timeout: Any, info: ValidationInfo) -> Any:
        timeout = {} if isinstance(timeout, Timeout) else timeout
        is_slow = "nodes" in cls.model_fields or ((routes := info.data.get("connector")) and routes.kind == "model")
        return {"read": "120s"} | timeout if is_slow and isinstance(timeout, dict) else timeout

    @model_validator(mode="after")
    def _its_connector_can_do_it(self) -> Self:
        kind = self.connector.kind if self.connector else "a proxied call"
        possible, given = OPERATIONS.get(kind, ()), [key for key in _OPERATIONS if getattr(self, key)]
        for key in given:
            if key not in (*possible, "sql"):
                raise key_error(key, f"has {key}, which is not for {kind}")
        if possible and len(set(given) & set(possible)) != 1:
            raise ValueError(f"needs exactly one of {', '.join(possible)}, for {kind}")
        if self.subscribe and (fault := self.subscribe.fault_for(kind)):
            raise key_error("subscribe", f"subscribes, and {fault}")
        if self.query and not self.query.is_read and self.effect is Effect.READ:
            raise key_error("effect", "has a query that is not one SELECT, so it cannot be a read")
        if self.query and not self.query.is_read and kind == "spreadsheet":
            raise key_error("query", "has a query that is not one SELECT, and a spreadsheet is only read")
        if self.tokens and self.is_served and not self.is_a_model:
            raise key_error("tokens", "has tokens, which is for calls to a model")
        if "max_rows" in self.model_fields_set and not self.query:
            raise key_error("max_rows", "has max_rows, which is for a query; for free SQL, put it under sql")
        declared = self.params.properties if self.params else {}
        holes = self.request.holes if self.request else ()
        for name in self.query.names if self.query else holes:
            if name not in declared and not name.startswith("agent."):
                raise key_error("params", f'needs "{name}" among its params{suggestion(name, declared)}')
        return self

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if (self.match is BY_NAME) != self.is_served:
            raise ValueError("needs either match, for calls through the proxy, or connector; not both")
        if "tool" in self.model_fields_set and not self.is_served:
            raise key_error("tool", "has tool, which is for a connector; put it in match")
        if "fallback" in self.model_fields_set and not self.is_served:
            raise key_error("fallback", "has fallback, which is for a connector")
        names_one_tool = [len(each.pieces) for each in self.match.tool] == [1]
        if self.pin and not (self.connector.kind == "mcp" if self.connector else names_one_tool):
            raise key_error("pin", "can pin only one MCP tool, named in full")
        return self

    @model_validator(mode="after")
    def _every_key_can_take_effect(self) -> Self:
        if self.approval and "approval" in self.model_fields_set and not self.may_write:
            raise key_error("approval", "only reads, and reads never wait for approval; add effect: write")
        for name in map(str.lower, self.headers):
            if name in HOP_BY_HOP or name in ("host", "content-length") or name.startswith("pillion-"):
                raise key_error("headers", f"cannot set the header {name}, which is Pillion's to set")
        if self.sql and (self.unmask or self.graphql):
            clash = "unmask" if self.unmask else "graphql"
            raise key_error(clash, f"cannot have both sql and {clash}: what is sent would not be what was checked")
        for label in (label for mask in self.masks for label in self.unmask if mask.tokenises_in_requests(label)):
            raise key_error(
                "unmask",
                f'turns "{label}" into a token and back in the same request, so the upstream would get the real value; '
                "remove unmask here, and give it only to the rules whose upstreams need the real value",
            )
        for role in self.mask_for:
            if role not in self.roles:
                raise key_error("mask_for", f'has a mask for "{role}", which is not among its roles; add it there')
        for name in self.arguments_read if self.params else ():
            if fix := self.params and name not in self.match.url.names and self.params.fix_for(name):
                raise key_error("params", f'reads the argument "{name}", which params does not declare{fix}')
        return self

    @cached_property
    def role_set(self) -> frozenset[str]:
        return frozenset(self.roles)

    @property
    def summary(self) -> str:
        return f"{'subscribe' if self.subscribe else 'invoke'} {self.name}" if self.is_served else str(self.match)

    @property
    def is_served(self) -> bool:
        return bool(self.connector)

    @property
    def is_invoked(self) -> bool:
        return self.is_served and not self.subscribe

    @property
    def connector_kind(self) -> str | None:
        return self.connector.kind if self.connector else None

    @property
    def is_a_model(self) -> bool:
        return bool(self.connector and self.connector.is_a_model)

    @property
    def tool_name(self) -> str:
        return self.tool or self.name

    def effect_of(self, method: str) -> Effect:
        return self.effect or (Effect.READ if method in SAFE_METHODS or self._only_reads else Effect.WRITE)

    @cached_property
    def _only_reads(self) -> bool:
        if self.sql or self.subscribe or self.query:
            return not self.query or self.query.is_read
        if self.request:
            return self.request.method in SAFE_METHODS
        if self.connector:
            return self.connector.only_reads
        return self.match.is_mcp and not (self.match.tool or self.match.mcp)

    @cached_property
    def inspects_requests(self) -> bool:
        return self.reads_arguments or bool(
            self.sql or self.graphql or self.unmask or self.reflect or self.tokens or any(m.request for m in self.masks)
        )

    @cached_property
    def reads_arguments(self) -> bool:
        return bool(self.params or self.conditions or self.budget)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(filter(None, (self.when, self.approval.when if self.approval else None)))

    @cached_property
    def arguments_read(self) -> set[str]:
        names = {path[0] for condition in self.conditions for path in condition.argument_paths}
        return names | ({self.budget.argument.partition(".")[0]} if self.budget else set())

    @cached_property
    def masks(self) -> tuple[Mask, ...]:
        return tuple(filter(None, (self.mask, *self.mask_for.values())))

    @property
    def carries_websockets(self) -> bool:
        """Masks see each message. Approval and the guards that read a body would see only the handshake."""
        reads_a_body = self.sql or self.graphql or self.budget or self.unmask or self.tokens or self.match.is_mcp
        return self.effect is not Effect.WRITE and not reads_a_body

    @property
    def masks_responses(self) -> bool:
        return any(mask.masks_responses for mask in self.masks) or bool(self.sql and self.sql.mask_columns)

    def mask_of(self, roles: tuple[str, ...]) -> Mask | None:
        return next((mask for role, mask in self.mask_for.items() if role in roles), self.mask)

    @property
    def may_write(self) -> bool:
        if self.graphql and not self.effect:
            return True
        return any(self.effect_of(method) is Effect.WRITE for method in self.match.method or ("POST",))
