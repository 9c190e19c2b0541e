"""A flow: a capability that Pillion serves by making other calls. The package `flows` reads its nodes."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import Field, field_validator

from pillion.core.operation import Effect
from pillion.policy.arguments import Parameters
from pillion.policy.capability import Capability, Reflect, with_two_minutes
from pillion.policy.problems import InvalidFiles, Problem
from pillion.policy.schema import AnyNumberOf, Name, validated_at
from pillion.policy.yaml_source import Source
from pillion.wire import exact_json

_KEYS = {"description", "roles", "params", "when", "limit", "timeout", "mask", "mask_for", "reflect", "callback"}
_QUESTION = {"type": "string", "description": "What the user asked, in their own words."}


def with_inner(settings: Any) -> Iterator[dict[str, Any]]:
    """Yields a node's settings, and those of the nodes inside it."""
    if isinstance(settings, dict):
        yield settings
        yield from with_inner(settings.get("each"))
        several = settings.get("do" if type_of(settings) == "parallel" else "sources")
        for inner in several.values() if isinstance(several, dict) else ():
            yield from with_inner(inner)


def sub_flows_in(settings: Any) -> Iterator[str]:
    return (str(each["flow"]) for each in with_inner(settings) if type_of(each) == "flow" and "flow" in each)


def named_in(settings: Any) -> Iterator[str]:
    """Lists the capabilities that a node names."""
    for each in with_inner(settings):
        for key, value in each.items():
            if key in ("capability", "tools", "model") and not isinstance(value, dict):
                yield from map(str, value if isinstance(value, list) else [value])
    yield from sub_flows_in(settings)


def type_of(settings: Mapping[str, Any]) -> str:
    return str(settings.get("type", "")).lower()


class Question(Capability):
    """What an `ask_person` node calls: a write that does nothing, and is held like any other."""

    title = "a question"

    @property
    def summary(self) -> str:
        return "ask a person"

    @property
    def is_invoked(self) -> bool:
        return False


class Flow(Capability):
    filled_in = frozenset(Capability.model_fields.keys() - _KEYS | {"is_draft"})

    title = "a flow"

    nodes: dict[Name, dict[str, Any]] = Field(min_length=1)
    model: Name | None = None  # a capability
    grants: AnyNumberOf[Name] = ()
    is_draft: bool = False  # an operator is trying it, and no rule file holds it
    params: Parameters = Field({"question": _QUESTION}, validate_default=True)
    approval: None = None  # each step is held, and checked for masked values, by its own rule
    allow_masked: bool = True

    _takes_its_time = field_validator("timeout", mode="before")(with_two_minutes)

    @cached_property
    def uses(self) -> frozenset[str]:
        """The only capabilities that its steps may call."""
        named = (name for node in self.nodes.values() for name in named_in(node))
        return frozenset(filter(None, [self.model, *named, *self.questions.values()]))

    @property
    def questions(self) -> dict[str, str]:
        """Maps each `ask_person` node to its capability, whose name no rule file can give to another."""
        return {name: f"{self.name}:{name}" for name, node in self.nodes.items() if type_of(node) == "ask_person"}

    @property
    def granted(self) -> frozenset[str]:
        """What its steps may call although the agent may not."""
        return frozenset((*self.grants, *self.questions.values()))

    @cached_property
    def remembers(self) -> bool:
        return any(type_of(each) == "remember" for node in self.nodes.values() for each in with_inner(node))

    @cached_property
    def reads_conversation(self) -> bool:
        return super().reads_conversation or self.remembers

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


def questions_in(flow: Flow, source: Source) -> Iterator[Question]:
    for node, name in flow.questions.items():
        path = "flows", flow.name, "nodes", node
        keys = {"roles": [], "description": flow.description, "approval": flow.nodes[node].get("approval", {})}
        question = validated_at(Question, source, path, keys)
        if not question.approval or not question.approval.always or question.approval.when:
            raise InvalidFiles(Problem(source.place(*path), f"{'.'.join(path)} would ask nobody; remove its approval"))
        yield question.model_copy(update={"name": name, "place": source.place(*path), "team": flow.team})
