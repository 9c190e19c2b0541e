"""A capability: one thing that some roles may do, and the guards that watch it."""

import math
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from pillion.call import Effect
from pillion.policy.addresses import Reach, zone_or_network
from pillion.policy.arguments import Budget, GraphQl, OrTrue, Parameters
from pillion.policy.conditions import Condition, When
from pillion.policy.data_scope import Mask, Sql
from pillion.policy.patterns import UrlPattern
from pillion.policy.problems import suggestion
from pillion.policy.schema import AnyCase, Count, Duration, Model, Name, OneOrMore, OrNone, Placed, from_text, key_error
from pillion.policy.secrets import HeaderName, HeaderValue
from pillion.wire.headers import HOP_BY_HOP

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


class Approval(Model):
    roles: Roles = ("approver",)
    expires: Duration | None = None
    when: When | None = None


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
    mask_for: dict[Name, OrNone[Mask]] = Field(default_factory=dict)
    unmask: OneOrMore[AnyCase[str]] = ()
    allow_masked: StrictBool = False
    params: Parameters | None = None
    when: When | None = None
    budget: Budget | None = None
    graphql: OrTrue[GraphQl] = None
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
        if self.sql and (clash := "unmask" if self.unmask else "graphql" if self.graphql else ""):
            raise key_error(clash, f"cannot have both sql and {clash}: what is sent would not be what was checked")
        for role in self.mask_for.keys() - self.roles:
            raise key_error("mask_for", f'has a mask for "{role}", which is not among its roles; add it there')
        for name in self.arguments_read if self.params else ():
            if mend := self.params and name not in self.match.url.names and self.params.mend_for(name):
                raise key_error("params", f'reads the argument "{name}", which params does not declare{mend}')
        return self

    @property
    def summary(self) -> str:
        return f"{'|'.join(self.match.method) or 'any method'} {self.match.url.text}"

    def effect_of(self, method: str) -> Effect:
        return self.effect or (Effect.READ if self.sql or method in SAFE_METHODS else Effect.WRITE)

    @cached_property
    def inspects_requests(self) -> bool:
        return self.reads_arguments or bool(
            self.sql or self.graphql or self.unmask or any(m.request for m in self.masks)
        )

    @cached_property
    def reads_arguments(self) -> bool:
        return bool(self.params or self.conditions or self.budget)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(filter(None, (self.when, self.approval.when if self.approval else None)))

    @cached_property
    def arguments_read(self) -> set[str]:
        paths = [path for condition in self.conditions for path in condition.arguments]
        return {path.partition(".")[0] for path in (*paths, *([self.budget.argument] if self.budget else []))}

    @cached_property
    def masks(self) -> tuple[Mask, ...]:
        return tuple(filter(None, (self.mask, *self.mask_for.values())))

    @property
    def carries_websockets(self) -> bool:
        """Masks see each message. Approval and the guards that read a body would see only the handshake."""
        return self.effect is not Effect.WRITE and not (self.sql or self.graphql or self.budget or self.unmask)

    @property
    def hides_answers(self) -> bool:
        return any(mask.hides_answers for mask in self.masks) or bool(self.sql and self.sql.mask_columns)

    def mask_of(self, roles: tuple[str, ...]) -> Mask | None:
        return next((mask for role, mask in self.mask_for.items() if role in roles), self.mask)

    @property
    def may_write(self) -> bool:
        if self.graphql and not self.effect:
            return True
        return any(self.effect_of(method) is Effect.WRITE for method in self.match.method or ("POST",))
