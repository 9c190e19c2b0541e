"""The tests in a rule file: one call, or a sequence of calls in one conversation, and the verdicts that they expect."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool, model_validator

from pillion.core.refusal import Code
from pillion.policy.attributes import Attributes
from pillion.policy.capability import Roles
from pillion.policy.problems import suggestion
from pillion.policy.schema import AlsoWritten, AnyNumberOf, Model, Name, NamedEntry, matching
from pillion.policy.secrets import HeaderName

_CALLS = 'like "GET https://shop.example/orders/7", "tool https://mcp.example/mcp search" or "invoke find_order"'


def _expectation(text: str) -> str:
    if text.lower() not in ("allow", *Code):
        raise ValueError(f'cannot be "{text}"{suggestion(text, ("allow", *Code))}')
    return text.lower()


def instant(written: Any) -> datetime:
    """Parses a time in ISO 8601, which is in UTC unless it says otherwise."""
    try:
        parsed = datetime.fromisoformat(str(written))
    except ValueError:
        raise ValueError("must be a time, like 2026-12-01T09:30:00Z") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class GivenUser(Model):
    id: str
    claims: dict[str, Any] = Field(default_factory=dict)


CallText = Annotated[str, matching(r"[A-Za-z]+ +\S+( +\S+)?", _CALLS)]
Expectation = Annotated[str, AfterValidator(_expectation)]
_UserOrId = Annotated[
    GivenUser,
    BeforeValidator(lambda user: {"id": str(user)} if isinstance(user, str | int) else user),
    AlsoWritten(lambda _: {"anyOf": [{"type": "string"}, {"type": "integer"}]}),
]


class _Situation(Model):
    """The keys that a test shares with each of its steps."""

    data: Any = None  # text is sent as it is; anything else as JSON
    headers: dict[HeaderName, str] = Field(default_factory=dict)
    capability: Name | None = None
    now: Annotated[datetime, PlainValidator(instant, json_schema_input_type=str)] | None = None
    facts: dict[str, Any] = Field(default_factory=dict)
    labels: AnyNumberOf[Name] = ()
    said: AnyNumberOf[str] = ()


class CallStep(_Situation):
    call: CallText
    expect: Expectation = "allow"
    result: Any = None  # what the upstream returns, if the call is sent
    approve: StrictBool = False  # whether an operator approves it, if it is held


class RuleTest(NamedEntry, _Situation):
    agent: Name | None = None
    roles: Roles = ()  # in place of an agent
    attributes: Attributes = Field(default_factory=dict)
    user: _UserOrId | None = None
    call: CallText | None = None
    expect: Expectation | None = None
    steps: tuple[CallStep, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.agent) == bool(self.roles):
            raise ValueError("takes exactly one of agent, roles")
        if bool(self.call) == bool(self.steps):
            raise ValueError("needs either call, or steps with a sequence of calls")
        if self.call and not self.expect:
            raise ValueError('needs the key "expect"')
        for key in sorted({"data", "headers", "expect", "capability"} & self.model_fields_set) if self.steps else ():
            raise ValueError(f"has steps, so {key} belongs in a step")
        return self

    @property
    def calls(self) -> tuple[CallStep, ...]:
        own = {key: getattr(self, key) for key in ("call", "expect", "data", "headers", "capability")}
        return self.steps or (CallStep.model_construct(**own),)
