"""What every node is, Pillion's own and a team's alike. docs/flows.md shows how to write one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainValidator, ValidationInfo

from pillion.core.refusal import Code, Refusal
from pillion.flows.calls import Calls
from pillion.flows.templates import holes_in, render
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.schema import Model


class Denial(Refusal):
    """A flow turns its request down, in its author's words."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.POLICY_REFUSED, message)


@dataclass
class Step:
    """One node's turn in one run."""

    name: str
    values: Mapping[str, Any]  # `args`, `agent`, `user`, and in `nodes` what the nodes before it gave
    calls: Calls
    branch: str | None = None  # a node sets it to one of its `branches`; by default it is the first

    def __post_init__(self) -> None:
        self._numbers = count()

    @property
    def request(self) -> str:
        return self.calls.flow.question(self.values["args"])

    def render(self, template: Any) -> Any:
        return render(template, self.values)

    async def call(self, capability: str, arguments: Mapping[str, Any], *, reflect: bool = True) -> Any:
        """Calls a capability and returns its result. A refusal or a failure ends the node on its `error` branch."""
        return await self.calls.make(self.name, next(self._numbers), capability, dict(arguments), reflect=reflect)

    def part(self, name: str, **values: Any) -> "Step":
        """Returns a step for work that runs concurrently with other work of the same node."""
        return Step(f"{self.name}.{name}", {**self.values, **values}, self.calls)


class Node(Model):
    """Its fields are its settings in YAML, and its `type` is its class's name in snake case."""

    branches: ClassVar[tuple[str, ...]] = ("done",)
    gives: ClassVar[tuple[str, ...]] = ()  # the keys of its value, if they are fixed

    branches_from: ClassVar[str] = ""  # the setting whose keys are further branches

    @property
    def all_branches(self) -> tuple[str, ...]:
        return *getattr(self, self.branches_from, ()), *self.branches

    @abstractmethod
    async def run(self, step: Step) -> Any:
        """Runs the node, and returns its value as a JSON value."""

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        """Lists what is wrong with its settings, in the light of the other rules."""
        yield from ()

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        """Lists the paths of the values that the node needs, such as `args.line`."""
        return holes_in(dict(settings))


def _inner(settings: Any, info: ValidationInfo) -> Any:
    return (info.context or {})["make"]((info.field_name,), settings)


def _inners(settings: Any, info: ValidationInfo) -> Any:
    if not (isinstance(settings, dict) and settings):
        raise ValueError("must map names to nodes")
    return {name: (info.context or {})["make"]((info.field_name, name), each) for name, each in settings.items()}


_AS_WRITTEN = Annotated[dict[str, Any], Field(title="node")]
Inner = Annotated[Node, PlainValidator(_inner, json_schema_input_type=_AS_WRITTEN)]
Inners = Annotated[dict[str, Node], PlainValidator(_inners, json_schema_input_type=dict[str, _AS_WRITTEN])]
