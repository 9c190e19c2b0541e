"""Operators' decisions on held and unknown writes. Each is audited before it takes effect."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import AUDITOR, AsciiResponse, Denied, has_role, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.conversations import calls_in, summary_of
from pillion.admin.inputs import Input, Noted, from_body, from_query
from pillion.admin.task_views import approvals_needed, hold_view, request_view, task_view
from pillion.core.call import AuditDraft, Call
from pillion.core.caller import Principal
from pillion.pipeline import Pipeline
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Reason, State, Task

_WAIT_FOR_OUTCOME = 2


class _Query(Input):
    state: State | None = None
    limit: int = Field(200, ge=1, le=10_000)


class _Resolution(Noted):
    outcome: Literal["succeeded", "failed"] = Field(alias="as")


def _deciding_roles(task: Task, pipeline: Pipeline) -> list[str]:
    return _roles_for(task.capability, task.approver_roles, pipeline)


def _roles_for(name: str, stored_roles: str, pipeline: Pipeline) -> list[str]:
    capability = pipeline.policy.capabilities.get(name)
    return list(capability.approval.roles) if capability and capability.approval else stored_roles.split()


class Tasks:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        pipeline = self._context.current()
        operator, query = await operator_of(request, pipeline), from_query(_Query, request)

        def is_visible(capability: str, stored_roles: str) -> bool:
            return has_role(operator, [AUDITOR, *_roles_for(capability, stored_roles, pipeline)])

        visible = map(pipeline.ledger.current, await pipeline.ledger.store.newest(query.state, query.limit, is_visible))
        return JSONResponse(
            {"tasks": [task_view(task, pipeline) for task in visible if query.state in (None, task.state)]}
        )

    async def show(self, request: Request) -> Response:
        """Returns one task.

        Only one who may decide on a task sees its request unmasked: nobody can approve what is hidden.
        """
        pipeline = self._context.current()
        operator, task = await operator_of(request, pipeline), await self._find(request, pipeline)
        roles = _deciding_roles(task, pipeline)
        require_role(operator, [*roles, AUDITOR])
        rule = pipeline.policy.capabilities.get(task.capability)
        view = task_view(task, pipeline) | {
            "may_decide": has_role(operator, roles),
            "description": rule and rule.description,
        }
        if packed := await pipeline.ledger.store.content(task.id, "call"):
            whole = has_role(operator, roles) and task.state in (State.PENDING, State.UNKNOWN)
            if whole:
                await pipeline.recorder.operator(operator.name, "show", _draft(task), allowed=True)
            call, held = unpack_call(packed, task), await pipeline.ledger.store.hold_context(task.id)
            view["request"] = await asyncio.to_thread(request_view, call.operation, pipeline, whole=whole)
            view |= await asyncio.to_thread(hold_view, held, pipeline, whole=whole)
            view["earlier_calls"] = await self._earlier_calls(task, call, pipeline)
        return AsciiResponse(view)

    async def _earlier_calls(self, task: Task, call: Call, pipeline: Pipeline) -> list[dict[str, Any]]:
        principal = call.caller
        assert isinstance(principal, Principal)
        subject = pipeline.recorder.redactor.text(principal.subject)
        of_user = task.end_user if principal.conversation.user else None
        calls = await calls_in(self._context.records, task.agent, task.conversation, of_user, until=task.created)
        return [summary_of(each) for each in calls if each["notes"].get("subject", "") == subject]

    async def approve(self, request: Request) -> Response:
        pipeline = self._context.current()
        async with self._deciding(request, pipeline, "approve") as (task, _):
            approvers = [*task.approvers.split(), task.decided_by or ""]
            is_cleared = len(approvers) >= approvals_needed(task, pipeline)
            task = replace(task, approvers=" ".join(approvers), approve_by=None if is_cleared else task.approve_by)
            await pipeline.ledger.store.save(task)
        self._context.dispatch(task)
        task = await pipeline.ledger.until_ended(task, _WAIT_FOR_OUTCOME if is_cleared else 0)
        return JSONResponse(task_view(task, pipeline))

    async def reject(self, request: Request) -> Response:
        pipeline = self._context.current()
        async with self._deciding(request, pipeline, "reject") as (task, _):
            return JSONResponse(task_view(await pipeline.ledger.close(task, State.CANCELED, Reason.REJECTED), pipeline))

    async def resolve(self, request: Request) -> Response:
        pipeline = self._context.current()
        async with self._deciding(request, pipeline, "resolve") as (task, outcome):
            return JSONResponse(task_view(await pipeline.ledger.close(task, State(outcome), Reason.RESOLVED), pipeline))

    async def _find(self, request: Request, pipeline: Pipeline) -> Task:
        async with pipeline.ledger.holding(request.path_params["id"]) as task:
            return _found(task)

    @asynccontextmanager
    async def _deciding(self, request: Request, pipeline: Pipeline, action: str) -> AsyncIterator[tuple[Task, str]]:
        """Yields the locked task, signed by an operator who may take this action on it now."""
        operator, recorder = await operator_of(request, pipeline), pipeline.recorder
        decision = await from_body(_Resolution if action == "resolve" else Noted, request)
        outcome = getattr(decision, "outcome", "")
        action += f" as {outcome}" if outcome else ""
        async with pipeline.ledger.holding(request.path_params["id"]) as held:
            task = _found(held)
            try:
                require_role(operator, _deciding_roles(task, pipeline))
                if not (task.state is State.UNKNOWN if outcome else task.awaits_approval):
                    stands = "already approved" if task.state is State.PENDING and task.approvers else task.state
                    because = f" ({task.reason})" if task.reason else ""
                    raise Denied(409, "wrong_state", f"Cannot {action}: the task is {stands}{because}.")
                if action == "approve" and operator.name in task.approvers.split():
                    raise Denied(409, "wrong_state", "You have approved it already; it needs another operator.")
            except Denied as denied:
                await recorder.operator(operator.name, action, _draft(task), allowed=False, note=denied.detail)
                raise
            await recorder.operator(operator.name, action, _draft(task), allowed=True, note=decision.note)
            yield replace(task, decided_by=operator.name, note=recorder.redactor.text(decision.note) or None), outcome


def _found(task: Task | None) -> Task:
    if not task:
        raise Denied(404, "not_found", "There is no such task, or it has been forgotten.")
    return task


def _draft(task: Task) -> AuditDraft:
    return AuditDraft(
        agent=task.agent,
        conversation=task.conversation,
        user=task.end_user,
        capability=task.capability,
        task_id=task.id,
    )
