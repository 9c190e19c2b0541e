"""Carries out operators' decisions on held and unknown writes. Each is audited before it takes effect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from pillion import clock
from pillion.admin.access import Denied, require_role
from pillion.audit.ids import stored_form
from pillion.audit.record import timestamp_at
from pillion.core.call import AuditDraft
from pillion.pipeline import Pipeline
from pillion.policy.alerts import Level
from pillion.policy.capability import Capability
from pillion.policy.rules import Operator
from pillion.tasks.task import Reason, State, Task

Action = Literal["approve", "reject", "resolve as succeeded", "resolve as failed"]
_REJECTION_KEPT = 30 * 86400  # so that an agent that comes back late still learns the reason


@dataclass(frozen=True)
class OperatorDecision:
    action: Action
    note: str = ""
    private_note: str = ""
    as_of: str | None = None  # the `approve_by` that the operator saw, which changes when a task is held anew
    through: str = ""


def rule_of(task: Task, pipeline: Pipeline) -> Capability | None:
    return pipeline.policy.for_agent(task.agent).capabilities.get(task.capability)


def deciding_roles(agent: str, capability: str, stored_roles: str, pipeline: Pipeline) -> list[str]:
    rule = pipeline.policy.for_agent(agent).capabilities.get(capability)
    return list(rule.approval.roles) if rule and rule.approval else stored_roles.split()


def approvals_needed(task: Task, pipeline: Pipeline) -> int:
    rule = rule_of(task, pipeline)
    return rule.approval.approvers if rule and rule.approval else 1


def is_held_up(task: Task, pipeline: Pipeline) -> bool:
    """Reports whether the task's agent is degraded so far that the task could not be sent."""
    return pipeline.degradations.is_at_least(task.agent, Level.BLOCK if task.is_read else Level.READ_ONLY)


def trial_conversation(operator: Operator) -> str:
    """Names the conversation of the calls that an operator makes as an agent."""
    return f"console:{operator.name}"


def visible(task: Task | None, operator: Operator, pipeline: Pipeline) -> Task:
    if not task or not operator.sees(pipeline.policy.all_agents.get(task.agent)):
        raise Denied(404, "not_found", "There is no such task, or it has been forgotten.")
    return task


def about(task: Task) -> AuditDraft:
    return AuditDraft(
        agent=task.agent,
        conversation=task.conversation,
        user=task.end_user,
        capability=task.capability,
        task_id=task.id,
    )


async def decide(
    pipeline: Pipeline, dispatch: Callable[[Task], None], operator: Operator, task_id: str, decision: OperatorDecision
) -> Task:
    ledger, recorder, action = pipeline.ledger, pipeline.recorder, decision.action
    async with ledger.holding(task_id) as held:
        draft = about(task := visible(held, operator, pipeline))
        notes = {"private_note": recorder.redactor.text(decision.private_note), "through": decision.through}
        draft.notes |= {name: text for name, text in notes.items() if text}
        try:
            _check(task, operator, decision, pipeline)
        except Denied as denied:
            await recorder.operator(operator.name, action, draft, allowed=False, note=denied.detail)
            raise
        await recorder.operator(operator.name, action, draft, allowed=True, note=decision.note)
        task = replace(task, decided_by=operator.name, note=recorder.redactor.text(decision.note) or None)
        if action == "reject":
            kept = max(task.keep_until, clock.now() + _REJECTION_KEPT)
            return await ledger.close(task, State.CANCELED, Reason.REJECTED, keep_until=kept)
        if action != "approve":
            return await ledger.close(task, State(action.removeprefix("resolve as ")), Reason.RESOLVED)
        approvers = [*task.approvers.split(), operator.name]
        is_cleared = len(approvers) >= approvals_needed(task, pipeline)
        task = replace(task, approvers=" ".join(approvers), approve_by=None if is_cleared else task.approve_by)
        await ledger.store.save(task)
    dispatch(task)
    return task


def _check(task: Task, operator: Operator, decision: OperatorDecision, pipeline: Pipeline) -> None:
    require_role(operator, deciding_roles(task.agent, task.capability, task.approver_roles, pipeline))
    if not (task.state is State.UNKNOWN if decision.action.startswith("resolve") else task.awaits_approval):
        stands = "already approved" if task.state is State.PENDING and task.approvers else task.state
        because = f" ({task.reason})" if task.reason else ""
        raise Denied(409, "wrong_state", f"Cannot {decision.action}: the task is {stands}{because}.")
    if decision.action != "approve":
        return
    if operator.name in task.approvers.split():
        raise Denied(409, "wrong_state", "You have approved it already; it needs another operator.")
    if task.conversation == stored_form(trial_conversation(operator), pipeline.ledger.key):
        raise Denied(403, "not_allowed", "You made this call yourself, as a trial; another operator must approve it.")
    if decision.as_of not in (None, timestamp_at(task.approve_by or 0)):
        raise Denied(409, "wrong_state", "It has been held again since you saw it. Look at its new reasons first.")
    if is_held_up(task, pipeline):
        detail = (
            f"{task.agent} is degraded, so this could not be sent. It still waits: restore the agent, then approve."
        )
        raise Denied(409, "agent_degraded", detail)
