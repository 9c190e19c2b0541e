"""The keys with which a capability judges a call in its context: facts, and requirements on them."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from pillion.policy.conditions import Expression, When
from pillion.policy.schema import AnyCase, Model, Name, matching
from pillion.wire import exact_json

REQUEST_URL = "request.url"  # among destinations, it stands for the URL of a proxied call

FactName = Annotated[str, matching(r"[A-Za-z_]\w*", "a name of letters, digits and underscores, as CEL needs")]


def _expression(written: Any) -> Expression:
    if isinstance(written, dict | list):
        raise ValueError("must be a CEL expression, like args.id; put it in quotes")
    return Expression(written if isinstance(written, str) else exact_json.dumps(written))


class Fact(Model):
    capability: Name
    args: dict[str, Annotated[Expression, PlainValidator(_expression, json_schema_input_type=str | float | bool)]] = (
        Field(default_factory=dict)
    )

    @cached_property
    def needs(self) -> set[str]:
        """The other facts that its arguments read."""
        return {name for expression in self.args.values() for name in expression.members_of("facts")}


class Requirement(Model):
    that: When
    message: str = "The call does not meet a requirement of its rule."
    otherwise: AnyCase[Literal["refuse", "hold"]] = Field("refuse", alias="else")

    @cached_property
    def id(self) -> str:
        """Stays the same across reloads for as long as the condition does."""
        return hashlib.sha256(str(self.that).encode()).hexdigest()[:16]
