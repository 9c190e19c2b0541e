"""The nodes that choose a branch, repeat work or end a run."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from pillion.connectors.results import jsonable
from pillion.core.refusal import Code, Refusal
from pillion.flows.formulas import Items, Test, evaluator, items_in, paths_in
from pillion.flows.node import Denial, Inner, Inners, Node, Step
from pillion.flows.templates import as_text, holes_in
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.schema import Count, Name

_AT_ONCE = 8


class ConditionNode(Node):
    """Takes one of two branches."""

    branches = ("then", "else")

    test: Annotated[Test, Field(alias="if")]

    async def run(self, step: Step) -> bool:
        holds = bool(evaluator(self.test, step)())
        step.branch = "then" if holds else "else"
        return holds

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        return paths_in(self.test)


class Switch(Node):
    """Takes the branch of the first case whose condition holds."""

    branches = ("default",)
    branches_from = "cases"

    cases: dict[Name, Test] = Field(min_length=1)

    async def run(self, step: Step) -> str:
        step.branch = next((name for name, test in self.cases.items() if evaluator(test, step)()), "default")
        return step.branch

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        return paths_in(*self.cases.values())


async def _all_of(step: Step, work: list[tuple[Node, Step]]) -> list[Any]:
    if step.calls.flow.may_write or step.calls.flow.is_draft:  # in order, so that a held write holds up those after it
        return [await node.run(part) for node, part in work]
    places = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(node: Node, part: Step) -> Any:
        async with places:
            return await node.run(part)

    try:
        async with asyncio.TaskGroup() as group:
            results = [group.create_task(in_turn(*each)) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [each.result() for each in results]


def _but_the_item(paths: Iterable[str]) -> Iterator[str]:
    return (path for path in paths if path.partition(".")[0] != "item")


class Map(Node):
    """Runs a node for each item of a list."""

    over: Items
    each: Inner
    max_items: Count = 100

    async def run(self, step: Step) -> list[Any]:
        if len(items := items_in(step.render(self.over))) > self.max_items:
            raise Refusal(Code.TOO_LARGE, f"It goes over {len(items)} items, and takes {self.max_items} (max_items).")
        return await _all_of(step, [(self.each, step.part(str(index), item=item)) for index, item in enumerate(items)])

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        return self.each.faults(flow, policy)

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        yield from holes_in(self.over)
        yield from _but_the_item(self.each.reads(settings["each"]))


class Parallel(Node):
    """Runs several nodes at once, and gives their values by name."""

    do: Inners

    async def run(self, step: Step) -> dict[str, Any]:
        values = await _all_of(step, [(node, step.part(name)) for name, node in self.do.items()])
        return dict(zip(self.do, values, strict=True))

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        return (fault for node in self.do.values() for fault in node.faults(flow, policy))

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        return (path for name, node in self.do.items() for path in node.reads(settings["do"][name]))


class LoopNode(Node):
    """Repeats a node on its own last value, until a condition holds or it has run often enough."""

    branches = ("done", "limit")
    gives = ("last", "all")

    each: Inner
    until: Test
    start: Any = None
    max_times: Annotated[int, Field(strict=True, ge=1, le=100)] = 5

    async def run(self, step: Step) -> dict[str, Any]:
        last, values, is_done = step.render(self.start), [], evaluator(self.until, step)
        for number in range(self.max_times):
            values.append(last := jsonable(await self.each.run(step.part(str(number), item=last))))
            if is_done(last):
                break
        else:
            step.branch = "limit"
        return {"last": last, "all": values}

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        return self.each.faults(flow, policy)

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        yield from holes_in(self.start)
        yield from _but_the_item((*self.each.reads(settings["each"]), *paths_in(self.until)))


class Fail(Node):
    """Ends the run as a refusal, with the code policy_refused."""

    branches = ()

    message: str

    async def run(self, step: Step) -> None:
        raise Denial(as_text(step.render(self.message))[:2000])
