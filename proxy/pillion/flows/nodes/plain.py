"""The nodes that need no model."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field, PlainValidator, StrictBool

from pillion.core.refusal import Code, Refusal
from pillion.flows.node import Node, Step
from pillion.flows.templates import HOLE, holes_in
from pillion.policy import conditions
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.problems import suggestion
from pillion.policy.schema import Count, Name, from_text

_AT_ONCE = 8


class CallNode(Node):
    capability: Name
    args: dict[str, Any] = Field(default_factory=dict)
    reflect: StrictBool = True

    async def run(self, step: Step) -> Any:
        return await step.call(self.capability, step.render(self.args), reflect=self.reflect)

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        rule = policy.capabilities[self.capability]
        field = rule.sql.field if rule.sql else None
        needed = [*(rule.params.schema.get("required", ()) if rule.params else ()), *filter(None, [field])]
        needed += ["query"] * (rule.connector_kind == "knowledge")
        for name in (name for name in needed if name.partition(".")[0] not in self.args):
            yield f'gives {rule.name} no "{name}" in its args{suggestion(name, self.args) if self.args else ""}'
        if isinstance(sql := self.args.get(field or ""), str) and HOLE.search(sql) and not HOLE.fullmatch(sql):
            yield f"pastes a value into SQL; give {rule.name} a query with params, which keeps values apart"


class Template(Node):
    value: Any

    async def run(self, step: Step) -> Any:
        return step.render(self.value)


def _test(text: str) -> conditions.Condition:
    return conditions.Condition(text, ("args", "agent", "user", "nodes"))


class ConditionNode(Node):
    branches = ("then", "else")
    test: Annotated[conditions.Condition, from_text(_test), Field(alias="if")]

    async def run(self, step: Step) -> bool:
        try:
            holds = self.test.holds(conditions.for_cel(dict(step.values)))
        except conditions.Undecidable as why:
            raise Refusal(Code.BAD_ARGUMENTS, f"Its condition cannot be evaluated: {why}.") from None
        step.branch = "then" if holds else "else"
        return holds

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        return (".".join(path) for path in self.test.references.paths if path[0] in ("args", "agent", "nodes"))


class Map(Node):
    over: Any
    each: Annotated[Node, PlainValidator(lambda settings, info: info.context["make"]("each", settings))]
    max_items: Count = 100

    async def run(self, step: Step) -> list[Any]:
        if not isinstance(items := step.render(self.over), list):
            raise Refusal(Code.BAD_ARGUMENTS, "What it goes over is not a list.")
        if len(items) > self.max_items:
            raise Refusal(Code.TOO_LARGE, f"It goes over {len(items)} items, and takes {self.max_items} (max_items).")
        parts, results = [step.part(str(index), item=item) for index, item in enumerate(items)], []
        if step.calls.flow.may_write:  # in order, so that a held write holds up those after it
            return [await self.each.run(part) for part in parts]
        places = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(part: Step) -> Any:
            async with places:
                return await self.each.run(part)

        try:
            async with asyncio.TaskGroup() as group:
                results = [group.create_task(in_turn(part)) for part in parts]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [each.result() for each in results]

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        if not (isinstance(self.over, list) or (isinstance(self.over, str) and HOLE.fullmatch(self.over))):
            yield 'must go over a list, or one hole like "{{ args.ids }}"'
        yield from self.each.faults(flow, policy)

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        yield from holes_in(self.over)
        yield from (path for path in self.each.reads(settings["each"]) if path.partition(".")[0] != "item")
