"""The nodes in which a model chooses among tools: once, or until it has an answer."""

import asyncio
from collections.abc import Iterator
from typing import Any

from pydantic import StrictBool

from pillion.core.refusal import Code, Refusal
from pillion.flows.node import Step
from pillion.flows.nodes.models import Choice, ModelNode, shown
from pillion.listeners.served.catalogue import Tool
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.schema import Count, Duration, Name, OneOrMore

_MAX_CALLS_A_TURN = 8
_UNOFFERED = "(not offered)"  # no capability has this name, so the call is refused, and audited


class ToolChoiceNode(ModelNode):
    tools: OneOrMore[Name]
    reflect: StrictBool = True

    async def offered(self, step: Step) -> list[Tool]:
        return list(filter(None, await asyncio.gather(*map(step.calls.tool, self.tools))))

    async def use(self, step: Step, choice: Choice) -> Any:
        return await step.call(choice.capability or _UNOFFERED, choice.arguments, reflect=self.reflect)


class ToolCall(ToolChoiceNode):
    """Has a model choose one tool and its arguments, and calls it."""

    branches = ("func_call_success", "func_no_match")
    gives = ("tool", "arguments", "result", "answer")

    async def run(self, step: Step) -> dict[str, Any]:
        duty = "Call the one tool that the request needs. If it needs none, answer it yourself."
        reply = await self.ask(step, self.opening(step, duty), await self.offered(step))
        for choice in reply.choices[:1]:
            try:
                result = await self.use(step, choice)
                return {
                    "tool": choice.capability,
                    "arguments": choice.arguments,
                    "result": result,
                    "answer": reply.text,
                }
            except Refusal as refusal:
                if refusal.code is not Code.NOT_NEEDED:
                    raise
        step.branch = "func_no_match"
        return {"tool": None, "arguments": None, "result": None, "answer": reply.text}


class React(ToolChoiceNode):
    """Lets a model call tools until it has an answer, within limits."""

    branches = ("answered", "limit")
    gives = ("answer", "stopped", "calls")
    max_steps: Count = 8
    max_time: Duration = 100
    max_tokens: Count = 50_000

    async def run(self, step: Step) -> dict[str, Any]:
        observed: list[dict[str, Any]] = []
        try:
            async with asyncio.timeout(self.max_time):
                answer, stopped = await self._loop(step, observed)
        except TimeoutError:
            answer, stopped = None, "max_time"
        step.branch = "limit" if stopped else "answered"
        return {"answer": answer, "stopped": stopped, "calls": observed}

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        yield from super().faults(flow, policy)
        if "max_time" in self.model_fields_set and self.max_time > flow.timeout.read:
            yield f"has a max_time beyond the flow's {flow.timeout.read:g}s; raise the flow's timeout.read"

    async def _loop(self, step: Step, observed: list[dict[str, Any]]) -> tuple[str | None, str | None]:
        duty = "Use the tools to get what you need, then answer. If a call is refused, do as the refusal says."
        messages, tools, tokens = self.opening(step, duty), await self.offered(step), 0
        for _ in range(self.max_steps):
            reply = await self.ask(step, messages, tools)
            if not (choices := reply.choices[:_MAX_CALLS_A_TURN]):
                return reply.text, None
            if (tokens := tokens + reply.tokens) >= self.max_tokens:
                return None, "max_tokens"
            messages.append({"role": "assistant", "content": reply.text, "tool_calls": [c.as_sent() for c in choices]})
            for choice in choices:
                observed.append(seen := {"tool": choice.capability, "outcome": Code.OUTCOME_UNKNOWN.value})
                try:
                    seen["outcome"], observation = "ok", await self.use(step, choice)
                except Refusal as refusal:
                    seen["outcome"], observation = refusal.code.value, f"{refusal.code}: {refusal.detail}"
                messages.append({"role": "tool", "tool_call_id": choice.id, "content": shown(observation)})
        return None, "max_steps"
