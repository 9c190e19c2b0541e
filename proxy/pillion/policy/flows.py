"""A flow: a capability that Pillion serves by making other calls. The package `flows` reads its nodes."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import Field, field_validator

from pillion.core.operation import Effect
from pillion.policy.arguments import Parameters
from pillion.policy.capability import Capability, Reflect, with_two_minutes
from pillion.policy.schema import Name
from pillion.wire import exact_json

_KEYS = {"description", "roles", "params", "when", "limit", "timeout", "mask", "mask_for", "reflect", "callback"}
_QUESTION = {"type": "string", "description": "What the user asked, in their own words."}


def named_in(settings: Any) -> Iterator[str]:
    """Lists the capabilities that a node names."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if key in ("capability", "tools", "model") and not isinstance(value, dict):
            yield from map(str, value if isinstance(value, list) else [value])
        elif key == "sources" and isinstance(value, dict):
            yield from (name for source in value.values() for name in named_in(source))
        elif key == "each":
            yield from named_in(value)


class Flow(Capability):
    filled_in = frozenset(Capability.model_fields.keys() - _KEYS)

    title = "a flow"

    nodes: dict[Name, dict[str, Any]] = Field(min_length=1)
    model: Name | None = None  # a capability
    params: Parameters = Field({"question": _QUESTION}, validate_default=True)
    approval: None = None  # each step is held, and checked for masked values, by its own rule
    allow_masked: bool = True

    _takes_its_time = field_validator("timeout", mode="before")(with_two_minutes)

    @cached_property
    def uses(self) -> frozenset[str]:
        """The only capabilities that its steps may call."""
        return frozenset(filter(None, [self.model, *(name for node in self.nodes.values() for name in named_in(node))]))

    def question(self, arguments: Mapping[str, Any]) -> str:
        """Returns the question that a run is asked.

        It comes from the arguments alone, which the flow's guards have seen.
        """
        asked = arguments.get("question")
        return asked if asked and isinstance(asked, str) else f"{self.description} {exact_json.dumps(arguments)}"

    def among(self, capabilities: Mapping[str, Capability]) -> Self:
        """Copies the flow with the effect and the judge that follow from the capabilities that it calls.

        One that may write is a write to the retry guard: run twice, a model could word the same write anew.
        """
        used = list(filter(None, map(capabilities.get, [self.model or "", *sorted(self.uses)])))
        needs_a_task = any(each.may_write or each.may_hold_reads for each in used)  # without one, it could not pause
        update: dict[str, Any] = {"effect": Effect.WRITE if needs_a_task else Effect.READ}
        judges = [each.routes.first for each in used if each.routes and each.routes.kind == "model"]
        if judges and "reflect" not in self.model_fields_set:
            update["reflect"] = Reflect.model_construct(model=judges[0])
        return self.model_copy(update=update)
