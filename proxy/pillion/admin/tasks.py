"""The routes that list, show and decide on tasks."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion import clock
from pillion.admin.access import AUDITOR, AsciiResponse, Denied, has_role, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.conversations import calls_in, summary_of
from pillion.admin.decisions import Action, OperatorDecision, about, decide, deciding_roles, rule_of, visible
from pillion.admin.inputs import Input, Noted, Paged, from_body, from_query, listing
from pillion.admin.task_views import hold_view, request_view, task_view
from pillion.audit.ids import stored_forms
from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.pipeline import Pipeline
from pillion.policy.rules import Operator
from pillion.storage.files import StoreError
from pillion.storage.paging import Where, count
from pillion.tasks.packing import unpack_call
from pillion.tasks.summaries import TaskSummary
from pillion.tasks.task import State, Task

_WAIT_FOR_OUTCOME = 2
MAX_AT_ONCE = 200


class _Query(Paged):
    state: State | Literal["held"] | None = None
    agent: str | None = None
    capability: str | None = None
    conversation: str | None = None
    user: str | None = None
    limit: int = Field(200, ge=1, le=10_000)


class _Showing(Input):
    brief: bool = False


class _Decision(Noted):
    private_note: str = Field("", max_length=1000)
    as_of: str | None = None


class _Resolution(_Decision):
    outcome: Literal["succeeded", "failed"] = Field(alias="as")


class _Several(Noted):
    action: Literal["approve", "reject"]
    private_note: str = Field("", max_length=1000)
    tasks: dict[str, str | None] = Field(min_length=1, max_length=MAX_AT_ONCE)  # each id, with its `as_of`


async def waiting_for(operator: Operator, pipeline: Pipeline) -> dict[str, int]:
    """Counts the held and the unknown writes that an operator can see."""
    execute = pipeline.ledger.store.execute
    return {
        state: await count(execute, "tasks", await _visible_to(operator, pipeline, state))
        for state in ("held", "unknown")
    }


async def _visible_to(operator: Operator, pipeline: Pipeline, state: str | None) -> Where:
    where = Where().among("agent", pipeline.policy.seen_by(operator))
    if state == "held":
        where.add("state = 'pending' AND approve_by > ?", clock.now())
    elif state == State.PENDING:  # one that has just expired is not yet stored as that
        where.add("state = 'pending' AND (approve_by IS NULL OR approve_by > ?)", clock.now())
    else:
        where.equal(state=state)
    if has_role(operator, [AUDITOR]):
        return where
    kinds = await pipeline.ledger.store.kinds(where)
    own = [" ".join(each) for each in kinds if has_role(operator, deciding_roles(each[0], each[1], each[2], pipeline))]
    return where.among("agent || ' ' || capability || ' ' || approver_roles", own)


async def _summarise_the_rest(pipeline: Pipeline) -> None:
    """Summarises the writes that were not held, and whose outcome is unknown, and those of an earlier version."""
    store = pipeline.ledger.store

    async def summarise(task: Task) -> None:
        summary, rule = TaskSummary(), rule_of(task, pipeline)
        with suppress(StoreError):  # its key may have been retired
            if packed := await store.content(task.id, "call"):
                operation, reasons = unpack_call(packed, task).operation, (await store.hold_context(task.id)).reasons
                summary = TaskSummary.of(operation, rule, reasons, pipeline.for_agent(task.agent).recorder.redactor)
        await store.keep_summary(task, summary.packed())

    for each in await store.lacking_a_summary():
        await summarise(each)


class Tasks:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        pipeline = self._context.current()
        operator, query, ledger = await operator_of(request, pipeline), from_query(_Query, request), pipeline.ledger
        await _summarise_the_rest(pipeline)
        where = (await _visible_to(operator, pipeline, query.state)).equal(
            agent=query.agent, capability=query.capability
        )
        for column, given in ("conversation", query.conversation), ("end_user", query.user):
            where.among(column, stored_forms(given, lambda: ledger.key) or None)
        words = query.q and pipeline.recorder.redactor.words(query.q)
        page = await ledger.store.page(where, words, query.limit, query.after)
        return AsciiResponse(listing("tasks", page, lambda task: task_view(ledger.current(task), pipeline)))

    async def show(self, request: Request) -> Response:
        """Returns one task.

        Only one who may decide on a task sees its request unmasked: nobody can approve what is hidden.
        """
        pipeline = self._context.current()
        operator, is_brief = await operator_of(request, pipeline), from_query(_Showing, request).brief
        async with pipeline.ledger.holding(request.path_params["id"]) as held:
            task = visible(held, operator, pipeline)
        pipeline = pipeline.for_agent(task.agent)  # whose masks hide what an auditor may not see
        roles = deciding_roles(task.agent, task.capability, task.approver_roles, pipeline)
        require_role(operator, [*roles, AUDITOR])
        rule = rule_of(task, pipeline)
        view = task_view(task, pipeline) | {
            "may_decide": has_role(operator, roles),
            "description": rule and rule.description,
        }
        if not is_brief and (packed := await pipeline.ledger.store.content(task.id, "call")):
            whole = has_role(operator, roles) and task.state in (State.PENDING, State.UNKNOWN)
            if whole:
                await pipeline.recorder.operator(operator.name, "show", about(task), allowed=True)
            call, context = unpack_call(packed, task), await pipeline.ledger.store.hold_context(task.id)
            view["request"] = await asyncio.to_thread(request_view, call.operation, pipeline, whole=whole)
            view |= await asyncio.to_thread(hold_view, context, pipeline, whole=whole)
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
        return await self._one(request, "approve")

    async def reject(self, request: Request) -> Response:
        return await self._one(request, "reject")

    async def resolve(self, request: Request) -> Response:
        await operator_of(request, self._context.current())
        happened = (await from_body(_Resolution, request)).outcome == "succeeded"
        return await self._one(request, "resolve as succeeded" if happened else "resolve as failed", _Resolution)

    async def _one(self, request: Request, action: Action, body: type[_Decision] = _Decision) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        asked = await from_body(body, request)
        decision = OperatorDecision(action, asked.note, asked.private_note, asked.as_of)
        task = await decide(pipeline, self._context.dispatch, operator, request.path_params["id"], decision)
        if action == "approve" and not task.awaits_approval:
            task = await pipeline.ledger.until_ended(task, _WAIT_FOR_OUTCOME)
        return AsciiResponse(task_view(task, pipeline))

    async def several(self, request: Request) -> Response:
        """Decides on like writes together. Each is checked and audited by itself, and one that fails stops no other."""
        operator = await operator_of(request, pipeline := self._context.current())
        asked, store, failed = await from_body(_Several, request), pipeline.ledger.store, {}
        tasks = filter(None, await asyncio.gather(*map(store.by_id, asked.tasks)))
        if len(Counter((task.agent, task.capability) for task in tasks)) > 1:
            raise Denied(400, "bad_request", "Only writes of one agent and one capability can be decided together.")

        async def one(task_id: str, as_of: str | None) -> None:
            decision = OperatorDecision(asked.action, asked.note, asked.private_note, as_of, "several at once")
            try:
                await decide(pipeline, self._context.dispatch, operator, task_id, decision)
            except (Denied, StoreError) as error:
                failed[task_id] = str(error)

        await asyncio.gather(*(one(*each) for each in asked.tasks.items()))
        return JSONResponse({"decided": len(asked.tasks) - len(failed), "failed": failed})
