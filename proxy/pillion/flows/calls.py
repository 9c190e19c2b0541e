"""Makes a run's calls: through the pipeline, as the agent that invoked the flow, and once each."""

import asyncio
from typing import Any

from pillion.core.call import AuditDraft, Call, CallOptions, ResumedTask
from pillion.core.refusal import Code, Paused, Refusal
from pillion.flows.journal import Journal
from pillion.flows.memory import Memory
from pillion.flows.templates import as_text
from pillion.guards.permitted import Permitted
from pillion.listeners.served.catalogue import Tool, tool_for
from pillion.listeners.served.invoking import InvokeResult, invoke
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.flows import Flow
from pillion.protocols.served import ServedCall
from pillion.stages.user_requests import MAX_CHARACTERS
from pillion.wire.documents import text_of


class Held(BaseException):
    """Pauses the run. It is no `Exception`, so that no node takes it for a failure."""

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id


class Calls:
    def __init__(self, pipeline: Pipeline, flow: Flow, invoked: Permitted, journal: Journal) -> None:
        self.flow, self.journal = flow, journal
        self.memory = Memory(pipeline.state.conversations, invoked.principal, flow.name)
        self._pipeline, self._invoked = pipeline, invoked
        self._through = *invoked.options.through, flow.name

    def rule(self, capability: str) -> Capability:
        return self._pipeline.policy.capabilities[capability]

    async def note_on(self, task_id: str | None) -> str:
        task = await self._pipeline.ledger.store.by_id(task_id or "")
        return (task and task.note) or ""

    def writes(self, capability: str) -> bool:
        return bool((rule := self._pipeline.policy.capabilities.get(capability)) and rule.may_write)

    async def tool(self, capability: str) -> Tool | None:
        """Returns a capability as a tool for a model, or None unless the agent may call it."""
        may_call = self._invoked.agent.holds(rule := self.rule(capability)) or capability in self.flow.granted
        return await tool_for(self._pipeline, rule) if may_call else None

    async def make(self, step: str, number: int, capability: str, arguments: Any, *, reflect: bool) -> Any:
        calls, position = self.journal.calls, f"{step} {number} {capability}"
        if position not in calls and self.writes(capability) and any("held" in each for each in calls.values()):
            raise Refusal(Code.NOT_ALLOWED, "The node made other calls after its pause than before, and cannot go on.")
        if position not in calls or "held" in calls[position]:
            call = self._call(step, capability, calls.get(position, {}), reflect)
            calls[position] = await self._entry(call, capability, arguments)
        if task_id := calls[position].get("held"):
            raise Held(task_id)
        if "code" in (entry := calls[position]):
            refusal = Refusal(
                Code(entry["code"]), entry["detail"], retryable=entry["retryable"], retry_after=entry["wait"]
            )
            refusal.task_id = entry.get("task")
            raise refusal
        return entry["result"]

    def _call(self, step: str, capability: str, earlier: dict[str, Any], reflect: bool) -> Call:
        task_id = earlier.get("run") or earlier.get("held")  # a sub-flow waits for a task other than its own
        rule = self._pipeline.policy.capabilities.get(capability)
        judging = self.flow.name if reflect and rule and not rule.is_for_a_model else None
        unmounted = Refusal(Code.NOT_ALLOWED, f"{self.flow.name} has no such tool.")
        notes: dict[str, object] = {"flow": self.flow.name, "trace": self.journal.trace, "step": step}
        if rule and not self._invoked.agent.holds(rule):
            notes["through"] = self._through  # so that `replay` can tell what granted it
        if self._invoked.options.tried_by:
            notes["tried_by"] = self._invoked.options.tried_by
        request = self.journal.request[: MAX_CHARACTERS + 1]
        return Call(
            operation=ServedCall.of(capability, {}),
            caller=self._invoked.principal,
            options=CallOptions(
                user_request=request,
                reflecting_flow=judging,
                through=self._through,
                tried_by=self._invoked.options.tried_by,
            ),
            task=ResumedTask(task_id, not self.writes(capability)) if task_id else None,
            audit=AuditDraft(notes=notes),
            fault=None if capability in self.flow.uses else unmounted,
        )

    async def _entry(self, call: Call, capability: str, arguments: Any) -> dict[str, Any]:
        pipeline, is_write = self._pipeline.latest, self.writes(capability)
        self.journal.writes += [capability] * is_write
        calling = pipeline.ledger.in_background(invoke(pipeline, call, capability, arguments))
        calling.add_done_callback(lambda task: task.cancelled() or task.exception())  # nobody may be left to take it
        try:
            if (outcome := await asyncio.shield(calling)).wrote_nothing and is_write:
                self.journal.writes.remove(capability)
            return {"result": _result_of(outcome, capability)}
        except asyncio.CancelledError:
            if not is_write:  # which runs on, as when an agent hangs up
                call.disconnect.cancelled_the_call = True
                calling.cancel()
            raise
        except Refusal as refusal:
            if is_write and not refusal.sent and not (call.task and refusal.blames_upstream):
                self.journal.writes.remove(capability)
            if refusal.code is Code.APPROVAL_PENDING:
                return {"held": refusal.task_id, "run": refusal.run_task_id if isinstance(refusal, Paused) else None}
            said = {"code": refusal.code.value, "detail": refusal.detail, "task": refusal.task_id}
            return said | {"retryable": refusal.retryable, "wait": refusal.retry_after}


def _result_of(outcome: InvokeResult, capability: str) -> Any:
    if outcome.on_delivered:
        outcome.on_delivered()
    result = outcome.result
    if outcome.status >= 300 or (outcome.is_tool_result and result.get("isError")):
        said = text_of(result.get("content")) if outcome.is_tool_result else as_text(result)
        detail = f"{capability} failed ({outcome.status}): {said[:1000]}".removesuffix(": ")
        may_pass = outcome.status == 429 or outcome.status >= 500
        raise Refusal(Code.UPSTREAM_FAILED, detail, retryable=may_pass, sent=not 400 <= outcome.status < 500)
    return result.get("structuredContent") or text_of(result.get("content")) if outcome.is_tool_result else result
