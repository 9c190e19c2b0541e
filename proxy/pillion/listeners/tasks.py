"""`/tasks/{id}`: an agent's view of its own tasks. Another agent's task looks like none at all."""

import json
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from pillion.conversations.state import Change
from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.invoking import outcome_of
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.policy.schema import seconds
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.tasks import messages
from pillion.tasks.packing import unpack_call
from pillion.tasks.repeats import Repeat
from pillion.tasks.task import Reason, State, Task, subject_digest
from pillion.wire.headers import preferences

MAX_WAIT = 60


async def show(pipeline: Pipeline, call: HttpCall, task_id: str) -> Result:
    async def serve(agent: Agent, principal: Principal) -> Result:
        task = _own(await pipeline.ledger.store.by_id(task_id), principal, call)
        task = await pipeline.ledger.until_ended(task, _patience(call.operation))
        return await view(pipeline, call, task, agent, principal)

    return await pipeline.serve(call, serve)


async def withdraw(pipeline: Pipeline, call: Call, task_id: str) -> Result:
    """Withdraws a task that has not been sent.

    A write that has been sent cannot be taken back. The response then shows what became of it.
    """

    async def serve(_: Agent, principal: Principal) -> Result:
        call.disconnect.is_survived = True
        async with pipeline.ledger.holding(task_id) as held:
            task = _own(held, principal, call)
            is_unsent = task.state is State.PENDING and not task.waits_for  # a paused flow may have written already
            if is_unsent or (task.is_read and task.state is State.RUNNING):
                task = await pipeline.ledger.close(task, State.CANCELED, Reason.WITHDRAWN)
        return _view(task)

    return await pipeline.serve(call, serve)


async def view(pipeline: Pipeline, call: Call, task: Task, agent: Agent, principal: Principal) -> Result:
    """Shows a task, with as much of its result as the rules in force let the agent see."""
    if task.reason is not Reason.ANSWERED or not (packed := await pipeline.ledger.store.content(task.id, "call")):
        if task.error and (rule := pipeline.policy.capabilities.get(task.capability)):  # it may quote the upstream
            await pipeline.state.conversations.add(principal, Change(labels=pipeline.policy.labels_of(rule)))
        is_rejected = task.reason is Reason.REJECTED
        return replace(_view(task), on_delivered=partial(pipeline.ledger.mark_delivered, task) if is_rejected else None)
    stored = replace(unpack_call(packed, task), audit=call.audit)
    if stored.options.through and not pipeline.policy.capability_for(agent, stored.operation.target):
        return _view(task)  # the result of a step that a flow grants is for that flow alone
    reply = await pipeline.fetch(stored, agent, principal)
    result = (await outcome_of(reply, pipeline)).result
    return replace(_view(task, result), on_delivered=lambda: pipeline.ledger.mark_delivered(task))


def _patience(call: HttpRequest) -> float:
    wait = parse_qs(call.url.query or "").get("wait", [""])[0] or preferences(call.headers).get("wait") or "0"
    try:
        return min(float(wait) if wait.replace(".", "", 1).isdecimal() else seconds(wait), MAX_WAIT)
    except ValueError:
        raise Refusal(Code.BAD_REQUEST, "Give wait in seconds, like ?wait=10.") from None


def _own(task: Task | None, principal: Principal, call: Call) -> Task:
    if not task or (task.agent, task.subject) != (principal.agent, subject_digest(principal.owner)):
        raise Refusal(Code.NOT_ALLOWED, f"{principal.agent} has no such task.", status=404)
    call.audit.task_id = task.id
    return task


def _view(task: Task, result: Any = None) -> Result:
    error = {"error": json.loads(task.error)} if task.error and task.has_ended else {}
    if task.reason is Reason.REJECTED:
        refusal = messages.refusal_for(Repeat.REJECTED, task)
        error = {"note": task.note, "error": {"code": refusal.code, "detail": refusal.detail, "retryable": False}}
    about = {"task_id": task.id, "state": task.state, "reason": task.reason, "status": task.status}
    return HttpResponse.of_json(about | {"result": result} | error)
