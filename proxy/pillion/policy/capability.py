"""A capability is one thing that some roles may do. This file has the keys that every kind of capability takes."""

import math
from fractions import Fraction
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, ValidationInfo, field_validator, model_validator

from pillion.core.labels import UNTRUSTED
from pillion.core.operation import Effect
from pillion.policy.arguments import Budget, GraphQl, OrTrue, Parameters
from pillion.policy.conditions import Expression, When
from pillion.policy.context import REQUEST_URL, Fact, FactName, Requirement
from pillion.policy.data_scope import Mask, Sql
from pillion.policy.match import SAFE_METHODS
from pillion.policy.operations import Callback
from pillion.policy.problems import suggestion
from pillion.policy.routes import Routes
from pillion.policy.schema import (
    AnyCase,
    AnyNumberOf,
    Count,
    Duration,
    Model,
    Name,
    NamedEntry,
    OneOrMore,
    OrNone,
    Role,
    key_error,
)
from pillion.policy.secrets import HeaderName, HeaderValue
from pillion.policy.token_budgets import Allowance
from pillion.wire.headers import HOP_BY_HOP

Roles = OneOrMore[Role]
Mode = AnyCase[Literal["enforce", "monitor"]]


class Limit(Model):
    qps: Annotated[float, Field(strict=True, ge=0.00001, le=1e9)]
    burst: Count | None = None
    per_user: StrictBool = False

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
    always: StrictBool = True  # whether every write is held, or only calls that another key holds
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


def with_two_minutes(timeout: Any) -> Any:
    """Gives a `timeout` as written the longer default for `read` that models and flows have."""
    timeout = {} if isinstance(timeout, Timeout) else timeout
    return {"read": "120s"} | timeout if isinstance(timeout, dict) else timeout


class Capability(NamedEntry):
    title: ClassVar[str]  # what errors call this kind

    description: str = ""
    roles: AnyNumberOf[Role]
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
    facts: dict[FactName, Fact] = Field(default_factory=dict)
    require: AnyNumberOf[Requirement] = ()
    labels: AnyNumberOf[Name] = ()
    trusted_fields: AnyNumberOf[Annotated[str, Field(min_length=1)]] = ()
    destinations: AnyNumberOf[Annotated[str, Field(min_length=1)]] | None = None
    budget: Budget | None = None
    reflect: OrNone[Reflect] = None
    graphql: OrTrue[GraphQl] = None
    sql: Sql | None = None
    approval: OrNone[Approval] = Field(default_factory=Approval)
    retry: OrNone[Retry] = Field(default_factory=Retry)
    loop: OrNone[Loop] = Field(default_factory=Loop)
    callback: Callback | None = None

    @model_validator(mode="after")
    def _every_key_can_take_effect(self) -> Self:
        if self.approval and "approval" in self.model_fields_set and not (self.may_write or self.may_hold_reads):
            raise key_error(
                "approval", "only reads, and nothing in it holds a read; add effect: write, or remove approval"
            )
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
        named = {name.partition(".")[0] for name in self.destinations or () if name != REQUEST_URL}
        for name in self.arguments_read | named if self.params else ():
            if fix := self.params and name not in self.path_names and self.params.fix_for(name):
                raise key_error("params", f'reads the argument "{name}", which params does not declare{fix}')
        return self

    @model_validator(mode="after")
    def _its_context_exists(self) -> Self:
        for expression in self.expressions:
            for name in sorted(expression.members_of("facts") - self.facts.keys()):
                raise key_error(
                    "facts", f'reads the fact "{name}", which it does not declare{suggestion(name, self.facts)}'
                )
        try:
            TopologicalSorter({name: fact.needs for name, fact in self.facts.items()}).prepare()
        except CycleError as error:
            raise key_error("facts", f"has facts that form a cycle: {' → '.join(error.args[1])}") from None
        reads_url = REQUEST_URL in (self.destinations or ()) or any("request" in e.variables for e in self.expressions)
        if reads_url and self.is_served:
            raise ValueError("reads request, which only a proxied call has; use one of its arguments instead")
        for label in self.labels:
            if label != UNTRUSTED and label.lower() == UNTRUSTED:
                raise key_error("labels", f'has the label "{label}"; write it as "{UNTRUSTED}", or it has no effect')
        return self

    @cached_property
    def role_set(self) -> frozenset[str]:
        return frozenset(self.roles)

    # What each kind may override:

    @property
    def summary(self) -> str:
        return f"invoke {self.name}"

    @property
    def is_served(self) -> bool:
        return True

    @property
    def is_invoked(self) -> bool:
        return self.is_served

    @property
    def routes(self) -> Routes | None:
        return None

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods of the calls that it takes; none stands for any."""
        return ("POST",)

    @property
    def path_names(self) -> tuple[str, ...]:
        return ()

    @property
    def token_budget(self) -> Allowance | None:
        return None

    @property
    def is_for_a_model(self) -> bool:
        return bool(self.token_budget or (self.routes and self.routes.is_a_model))

    @property
    def pinned_as(self) -> str | None:
        return None

    @property
    def has_listings(self) -> bool:
        """Whether its upstream lists things, of which the agent may use only some."""
        return False

    @property
    def only_reads(self) -> bool:
        return bool(self.sql)

    @property
    def connector_kind(self) -> str | None:
        return self.routes.kind if self.routes else None

    def effect_of(self, method: str) -> Effect:
        return self.effect or (Effect.READ if method in SAFE_METHODS or self.only_reads else Effect.WRITE)

    @cached_property
    def inspects_requests(self) -> bool:
        return self.reads_arguments or bool(
            self.may_hold_reads
            or self.sql
            or self.graphql
            or self.unmask
            or self.reflect
            or self.token_budget
            or any(m.request for m in self.masks)
        )

    @cached_property
    def reads_arguments(self) -> bool:
        return bool(self.params or self.budget or any("args" in each.variables for each in self.expressions))

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        """All its CEL: its conditions, and the arguments of its facts."""
        conditions = self.when, self.approval.when if self.approval else None, *(each.that for each in self.require)
        return *filter(None, conditions), *(each for fact in self.facts.values() for each in fact.args.values())

    @cached_property
    def reads_conversation(self) -> bool:
        return self.may_hold_reads or any(each.reads_conversation for each in self.expressions)

    @cached_property
    def reads_context(self) -> bool:
        return self.reads_conversation or bool(self.facts) or any(each.reads_context for each in self.expressions)

    @cached_property
    def reads_user(self) -> bool:
        in_sql = self.sql and any(name.startswith("user.") for name in self.sql.scope.attributes)
        return bool(in_sql) or any("user" in each.variables for each in self.expressions)

    @cached_property
    def may_hold_reads(self) -> bool:
        """Whether it can hold a call for its context, which it does whether the call reads or writes."""
        return self.destinations is not None or any(each.otherwise == "hold" for each in self.require)

    @cached_property
    def arguments_read(self) -> set[str]:
        names = {path[0] for expression in self.expressions for path in expression.argument_paths}
        return names | ({self.budget.argument.partition(".")[0]} if self.budget else set())

    @cached_property
    def masks(self) -> tuple[Mask, ...]:
        return tuple(filter(None, (self.mask, *self.mask_for.values())))

    @property
    def masks_responses(self) -> bool:
        return any(mask.masks_responses for mask in self.masks) or bool(self.sql and self.sql.mask_columns)

    def mask_of(self, roles: tuple[str, ...]) -> Mask | None:
        return next((mask for role, mask in self.mask_for.items() if role in roles), self.mask)

    @property
    def may_write(self) -> bool:
        if self.graphql and not self.effect:
            return True
        return any(self.effect_of(method) is Effect.WRITE for method in self.methods or ("POST",))
