"""The nodes that call one capability, which the flow's author has chosen."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field, StrictBool

from pillion.core.refusal import Code, Refusal
from pillion.flows.node import Node, Step
from pillion.flows.nodes.models import ModelNode, Unusable, unfenced
from pillion.flows.templates import HOLE
from pillion.policy.capability import Capability
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.problems import suggestion
from pillion.policy.schema import Name
from pillion.policy.served import SqlCapability


class CallNode(Node):
    """Calls a capability with given arguments."""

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


class TextToSql(ModelNode):
    """Has a model write SQL for the question, and runs it. If it is refused, the model may repair it once."""

    gives = ("sql", "rows", "truncated")

    capability: Name

    async def run(self, step: Step) -> dict[str, Any]:
        if not (tool := await step.calls.tool(self.capability)):
            raise Refusal(Code.NOT_ALLOWED, f"The agent may not call {self.capability}.")
        [(field, about)] = (
            (name, each) for name, each in tool.schema["properties"].items() if name == _field_of(tool.rule)
        )

        async def ran(reply: str) -> dict[str, Any]:
            try:
                result = await step.call(self.capability, {field: (sql := unfenced(reply))}, reflect=False)
            except Refusal as refusal:
                raise Unusable(refusal.detail, refusal.code) if refusal.code is Code.SQL_REFUSED else refusal from None
            return {"sql": sql, "rows": result["rows"], "truncated": result["truncated"]}

        duty = f"Reply with only the SQL that answers the question. {tool.rule.description} {about['description']}"
        return await self.ask_for(step, self.opening(step, duty), ran)

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        yield from super().faults(flow, policy)
        if not isinstance(rule := policy.capabilities[self.capability], SqlCapability) or "." in _field_of(rule):
            yield f"cannot query {self.capability}, which must have sql on a database connector"


def _field_of(rule: Capability) -> str:
    return (rule.sql and rule.sql.field) or ""


class FlowNode(Node):
    """Runs another flow, under that flow's own rule. Arguments of the same name are passed on."""

    flow: Name
    args: dict[str, Any] = Field(default_factory=dict)

    async def run(self, step: Step) -> Any:
        params = step.calls.rule(self.flow).params
        own = {name: value for name, value in step.values["args"].items() if value is not None}
        passed_on = {name: own[name] for name in (params.properties if params else ()) if name in own}
        return await step.call(self.flow, passed_on | step.render(self.args), reflect=False)

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        params = policy.flows[self.flow].params
        for name in set(params.schema.get("required", ())) - self.args.keys() - flow.params.properties.keys():
            yield f'gives {self.flow} no "{name}" in its args'
        for name in self.args.keys() - params.properties.keys():
            yield f'gives {self.flow} "{name}", which is not among its params{suggestion(name, params.properties)}'
