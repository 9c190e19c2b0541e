"""Makes nodes of a flow's settings, or raises with every mistake: unknown nodes, cycles and missing inputs."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from inspect import isabstract, iscoroutinefunction
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from pillion.connectors.functions.scanning import scan
from pillion.flows.node import Node
from pillion.flows.nodes import BUILT_IN
from pillion.flows.nodes.people import Answering
from pillion.flows.running import ERROR, Assembled, Linked
from pillion.pipeline import RunFlow
from pillion.policy.flows import Flow, named_in, sub_flows_in, type_of, with_inner
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem, suggestion
from pillion.policy.schema import validated_at
from pillion.policy.yaml_source import KeyPath, Source, read_yaml


def assemble(policy: Policy) -> dict[str, RunFlow]:
    try:
        types = node_types(policy.config.flow_nodes)
    except ValueError as error:
        raise InvalidFiles(Problem(policy.connector_places[""], f"flow_nodes {error}")) from None
    wanted = {flow.place.file for flow in policy.flows.values()}
    sources = {file.name: read_yaml(*file) for file in policy.files if file.name in wanted}
    assemblies = [_Assembly(flow, policy, sources[flow.place.file], types) for flow in policy.flows.values()]
    if problems := [problem for each in assemblies for problem in each.problems]:
        raise InvalidFiles(*problems)
    flows: dict[str, RunFlow] = {each.flow.name: Assembled(each.flow, each.nodes) for each in assemblies}
    return flows | {name: Answering() for flow in policy.flows.values() for name in flow.questions.values()}


@cache
def node_types(folder: Path | None) -> dict[str, type[Node]]:
    found = [each for each in (scan(folder) if folder else ()) if isinstance(each, type) and issubclass(each, Node)]
    types: dict[str, type[Node]] = {}
    for each in (each for each in found if not isabstract(each) and each not in BUILT_IN):
        if not iscoroutinefunction(each.run):
            raise ValueError(f"has a node {each.__name__} whose run is not async; write async def run(self, step)")
        if isinstance(each.branches, str) or not each.branches:
            raise ValueError(f'has a node {each.__name__} whose branches are no tuple of names, like ("done",)')
        first = types.setdefault(to_snake(each.__name__), each)
        if first.__module__.rpartition(".")[2] != each.__module__.rpartition(".")[2]:
            raise ValueError(f"has a second node called {each.__name__}; rename it")
    # A team's own node comes first, so that a new built-in one changes no flow.
    return {to_snake(each.__name__.removesuffix("Node")): each for each in BUILT_IN} | types


class _Assembly:
    def __init__(self, flow: Flow, policy: Policy, source: Source, types: Mapping[str, type[Node]]) -> None:
        self.flow, self._policy, self._source, self._types = flow, policy, source, types
        self.problems: list[Problem] = []
        self.nodes: dict[str, Linked] = {}
        for fault in self._unusable([flow.model] if flow.model else []):
            self._report(("model",), fault)
        for name in (name for name in flow.grants if name not in flow.uses):
            self._report(("grants",), f'has "{name}", which no node calls{suggestion(name, flow.uses)}')
        for name, settings in flow.nodes.items():
            self._link(name, settings)
        if not self.problems:
            self._order()

    def _report(self, path: KeyPath, message: str) -> None:
        subject = ".".join(map(str, ("flows", self.flow.name, *path[:2])))
        self.problems.append(Problem(self._source.place("flows", self.flow.name, *path), f"{subject} {message}"))

    def _made(self, path: KeyPath, settings: Any) -> Node:
        if not isinstance(settings, dict) or not (kind := self._types.get(str(settings.get("type")).lower())):
            given = str(settings.get("type", "")) if isinstance(settings, dict) else ""
            lack = f'cannot have the type "{given}"' if given else 'needs the key "type"'
            message = f"{'.'.join(map(str, path))} {lack}{suggestion(given, self._types)}"
            raise InvalidFiles(Problem(self._source.place(*path, "type"), message))
        own = {key: value for key, value in settings.items() if key != "type"}
        return validated_at(kind, self._source, path, own, make=lambda keys, inner: self._made((*path, *keys), inner))

    def _link(self, name: str, written: dict[str, Any]) -> None:
        try:
            node = self._made(
                ("flows", self.flow.name, "nodes", name), {k: v for k, v in written.items() if k != "next"}
            )
        except InvalidFiles as invalid:
            self.problems += invalid.problems
            return
        if any(type_of(each) == "ask_person" for each in list(with_inner(written))[1:]):
            self._report(("nodes", name), "has ask_person inside it; make that a node of its own, or of a sub-flow")
        onward, uses = written.get("next", {}), list(dict.fromkeys(named_in(written)))
        if onward and not node.all_branches:
            self._report(("nodes", name, "next"), "ends the run, so it cannot have next")
        onward = onward if isinstance(onward, dict) else dict.fromkeys(node.all_branches, onward)
        for branch, target in onward.items():
            if branch not in (branches := (*node.all_branches, ERROR)):
                self._report(("nodes", name, "next"), f'has no branch "{branch}"{suggestion(str(branch), branches)}')
            elif not isinstance(target, str) or target not in self.flow.nodes:
                lack = f'leads to no known node "{target}"{suggestion(str(target), self.flow.nodes)}'
                self._report(("nodes", name, "next"), lack)
                break
        for fault in list(self._unusable(uses, set(sub_flows_in(written)))) or list(
            node.faults(self.flow, self._policy)
        ):
            self._report(("nodes", name), fault)
        self.nodes[name] = Linked(written["type"].lower(), node, onward, uses)

    def _unusable(self, names: list[str], as_flows: Collection[str] = ()) -> Iterator[str]:
        for name in names:
            if not (rule := self._policy.capabilities.get(name)):
                yield f'names no known capability "{name}"{suggestion(name, self._policy.capabilities)}'
            elif name in as_flows:
                if not isinstance(rule, Flow) or name == self.flow.name:
                    yield f"cannot run {name}: it must be another flow"
            elif not (rule.routes and rule.is_invoked):
                yield f"cannot call {name}: a step calls what a connector serves, and only a flow node calls a flow"

    def _order(self) -> None:
        before = {name: [each for each, it in self.nodes.items() if name in it.next.values()] for name in self.nodes}
        try:
            order = list(TopologicalSorter(before).static_order())
        except CycleError as error:
            cycle = error.args[1]
            self._report(("nodes", cycle[0]), f"is in a cycle ({' → '.join(cycle)}); to repeat, use loop or map")
            return
        if len(firsts := [name for name in self.nodes if not before[name]]) > 1:
            self._report(("nodes",), f"has several first nodes ({', '.join(firsts)}); lead to all but one with next")
        surely_run: dict[str, set[str]] = {}
        for name in order:
            surely_run[name] = set.intersection(*[surely_run[each] | {each} for each in before[name]] or [set()])
            for path in self.nodes[name].node.reads(self.flow.nodes[name]):
                if fault := self._missing(path, surely_run[name]):
                    self._report(("nodes", name), f"reads {path}, {fault}")
        self.nodes = {name: self.nodes[name] for name in order}

    def _missing(self, path: str, surely_run: set[str]) -> str | None:
        root, name, key, *_ = [*path.split("."), "", ""]
        if root not in ("args", "nodes", "agent", "user"):
            return "which does not exist; write args.NAME, nodes.NAME, agent.NAME or user.id"
        if root == "args" and name and name not in (declared := self.flow.params.properties):
            return f"which is not among the flow's params{suggestion(name, declared)}"
        if root == "nodes" and name and name not in self.nodes:
            return f"and there is no such node{suggestion(name, self.nodes)}"
        if root == "nodes" and name and name not in surely_run:
            return f"and {name} does not run before it on every path"
        if root == "nodes" and key and (keys := self.nodes[name].node.gives) and key not in (*keys, ERROR):
            return f'and {name} gives no "{key}"{suggestion(key, keys)}'
        return None
