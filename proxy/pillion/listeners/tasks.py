"""`/tasks/{id}`: an agent's view of its own tasks. Another agent's task looks like none at all."""

import json
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from pillion.call import Answer, Call
from pillion.listeners.served.invoking import outcome_of
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.policy.schema import seconds
from pillion.refusal import Code, Refusal
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Reason, State, Task, subject_digest
from pillion.wire.headers import preferences

MAX_WAIT = 60


async def show(pipeline: Pipeline, call: Call, task_id: str) -> Answer:
    async def serve(agent: Agent) -> Answer:
        task = _own(await pipeline.ledger.store.by_id(task_id), agent, call)
        return await view(pipeline, call, await pipeline.ledger.until_ended(task, _patience(call)))

    return await pipeline.serve(call, serve)


async def withdraw(pipeline: Pipeline, call: Call, task_id: str) -> Answer:
    """A write that has been sent cannot be taken back. The answer then shows what became of it."""

    async def serve(agent: Agent) -> Answer:
        call.trail.runs_on = True
        async with pipeline.ledger.holding(task_id) as held:
            task = _own(held, agent, call)
            is_unsent = task.state is State.PENDING and not task.waits_for  # a paused flow may have written already
            if is_unsent or (task.is_read and task.state is State.RUNNING):
                task = await pipeline.ledger.close(task, State.CANCELED, Reason.WITHDRAWN)
        return _view(task)

    return await pipeline.serve(call, serve)


async def view(pipeline: Pipeline, call: Call, task: Task) -> Answer:
    """The stored answer comes by way of the guards, so that today's rules decide what of it the agent may see."""
    if task.reason is not Reason.ANSWERED or not (packed := await pipeline.ledger.store.content(task.id, "call")):
        return _view(task)
    answer = await pipeline.judge(replace(unpack_call(packed, task.caller), trail=call.trail))
    result = (await outcome_of(answer, pipeline)).result
    return replace(_view(task, result), on_delivered=lambda: pipeline.ledger.mark_delivered(task))


def _patience(call: Call) -> float:
    wait = parse_qs(call.url.query or "").get("wait", [""])[0] or preferences(call.headers).get("wait") or "0"
    try:
        return min(float(wait) if wait.replace(".", "", 1).isdecimal() else seconds(wait), MAX_WAIT)
    except ValueError:
        raise Refusal(Code.BAD_REQUEST, "Give wait in seconds, like ?wait=10.") from None


def _own(task: Task | None, agent: Agent, call: Call) -> Task:
    if not task or (task.agent, task.subject) != (agent.name, subject_digest(call.trail.subject)):
        raise Refusal(Code.NOT_ALLOWED, f"{agent.name} has no such task.", status=404)
    call.trail.task_id = task.id
    return task


def _view(task: Task, result: Any = None) -> Answer:
    error = {"error": json.loads(task.error)} if task.error and task.has_ended else {}
    about = {"task_id": task.id, "state": task.state, "reason": task.reason, "status": task.status}
    return Answer.of_json(about | {"result": result} | error)
