"""A capability: one thing that some roles may do, and the guards that watch it."""

import math
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from pillion.call import Effect
from pillion.masking.spans import Kind
from pillion.masking.styles import Style
from pillion.policy.addresses import Reach, zone_or_network
from pillion.policy.patterns import UrlPattern
from pillion.policy.problems import suggestion
from pillion.policy.schema import AnyCase, Count, Duration, Model, Name, OneOrMore, OrNone, Placed, from_text, key_error
from pillion.policy.secrets import HeaderName, HeaderValue
from pillion.sql.terms import Dialect
from pillion.wire.headers import HOP_BY_HOP

if TYPE_CHECKING:
    from pillion.sql.scope import SqlScope

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_METHODS = SAFE_METHODS | set("POST PUT PATCH DELETE QUERY SEARCH PURGE REPORT PROPFIND PROPPATCH MKCOL".split())
_METHODS |= {"COPY", "MOVE", "LOCK", "UNLOCK"}


def _method(text: str) -> str:
    if text.upper() not in _METHODS:
        raise ValueError(f'cannot be "{text}"{suggestion(text, map(str.lower, _METHODS))}')
    return text.upper()


Pattern = Annotated[UrlPattern, from_text(UrlPattern.parse)]
Methods = OneOrMore[Annotated[str, AfterValidator(_method)]]
Addresses = OneOrMore[Annotated[str, AfterValidator(zone_or_network)]]
Roles = OneOrMore[Name]


class Match(Model):
    url: Pattern
    method: Methods = ()
    addresses: Addresses = ()
    encoded_slash: StrictBool = False

    @cached_property
    def specificity(self) -> tuple[object, ...]:
        return self.url.specificity, bool(self.method)

    @cached_property
    def reach(self) -> Reach:
        return Reach.of(self.url.host, self.addresses)

    def takes(self, method: str) -> bool:
        return not self.method or method in self.method

    def shares_a_method(self, other: "Match") -> bool:
        return not self.method or any(map(other.takes, self.method))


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
    read: Duration = 5
    idle: Duration | None = None

    @cached_property
    def between_events(self) -> float:
        """An event stream is quiet by nature, so the default `read` does not hold for it."""
        return self.idle or (self.read if "read" in self.model_fields_set else 300)


Kinds = OneOrMore[AnyCase[Literal["all", "phone", "email", "card", "iban", "us_ssn", "cn_id", "secret"]]]


class Mask(Model):
    request: Kinds = ()
    response: Kinds = ()
    fields: OneOrMore[str] = ()
    style: AnyCase[Style] = Style.PARTIAL

    @model_validator(mode="after")
    def _hides_something(self) -> Self:
        if not (self.request or self.response or self.fields):
            raise ValueError("hides nothing; add response, request or fields")
        return self


def kinds_in(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(Kind if "all" in names else names)


class Sql(Model):
    field: str | None = None
    dialect: AnyCase[Dialect]
    tables: OneOrMore[Annotated[str, Field(pattern=r"\w|^\*$")]]
    default_schema: Annotated[str | None, Field(alias="schema", pattern=r"\w")] = None
    functions: OneOrMore[str] = ()

    @cached_property
    def scope(self) -> "SqlScope":
        from pillion.sql.scope import SqlScope  # sqlglot takes 9 MB, so it loads with the first rule that needs it

        return SqlScope(self.dialect, self.tables, schema=self.default_schema, functions=self.functions)


class Approval(Model):
    roles: Roles = ("approver",)
    expires: Duration | None = None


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


class Capability(Placed):
    description: str = ""
    match: Match
    roles: Roles
    effect: AnyCase[Effect] | None = None
    limit: OrNone[Limit] = None
    timeout: Timeout = Field(default_factory=Timeout)
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    identify: StrictBool = False
    mask: OrNone[Mask] = None
    sql: Sql | None = None
    approval: OrNone[Approval] = Field(default_factory=Approval)
    retry: OrNone[Retry] = Field(default_factory=Retry)
    loop: OrNone[Loop] = Field(default_factory=Loop)

    @model_validator(mode="after")
    def _every_key_can_take_effect(self) -> Self:
        if self.approval and "approval" in self.model_fields_set and not self.may_write:
            raise key_error("approval", "only reads, and reads never wait for approval; add effect: write")
        for name in map(str.lower, self.headers):
            if name in HOP_BY_HOP or name in ("host", "content-length") or name.startswith("pillion-"):
                raise key_error("headers", f"cannot set the header {name}, which is Pillion's to set")
        return self

    @property
    def summary(self) -> str:
        return f"{'|'.join(self.match.method) or 'any method'} {self.match.url.text}"

    def effect_of(self, method: str) -> Effect:
        return self.effect or (Effect.READ if self.sql or method in SAFE_METHODS else Effect.WRITE)

    @cached_property
    def inspects_requests(self) -> bool:
        return bool(self.sql or (self.mask and self.mask.request))

    @property
    def may_write(self) -> bool:
        return any(self.effect_of(method) is Effect.WRITE for method in self.match.method or ("POST",))
