"""`/tasks/{id}`: an agent's view of its own writes. Another agent's task looks like none at all."""

from dataclasses import replace
from typing import Any

from pillion.call import Answer, Call, Vouched
from pillion.guards.guard import unreadable_as
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Reason, State, Task
from pillion.wire.codings import decoded
from pillion.wire.documents import as_document
from pillion.wire.stream import read_whole


async def show(pipeline: Pipeline, call: Call, task_id: str) -> Answer:
    async def serve(agent: Agent) -> Answer:
        async with pipeline.ledger.holding(task_id) as held:
            task = _own(held, agent, call)
        if task.reason is not Reason.ANSWERED:
            return _view(task)
        result = await _result(pipeline, call, task)
        return replace(_view(task, result), on_given=lambda: pipeline.ledger.mark_given(task))

    return await pipeline.serve(call, serve)


async def withdraw(pipeline: Pipeline, call: Call, task_id: str) -> Answer:
    """Only a write that has not been sent can be taken back. For any other, the answer shows what became of it."""

    async def serve(agent: Agent) -> Answer:
        call.trail.runs_on = True
        async with pipeline.ledger.holding(task_id) as held:
            task = _own(held, agent, call)
            if task.state is State.PENDING:
                task = await pipeline.ledger.close(task, State.CANCELED, Reason.WITHDRAWN)
        return _view(task)

    return await pipeline.serve(call, serve)


def _own(task: Task | None, agent: Agent, call: Call) -> Task:
    if not task or task.agent != agent.name:
        raise Refusal(Code.NOT_ALLOWED, f"{agent.name} has no such task.", status=404)
    call.trail.task_id = task.id
    return task


async def _result(pipeline: Pipeline, call: Call, task: Task) -> Any:
    """The stored answer, by way of the guards, so that today's rules decide what of it the agent may see."""
    if not (packed := await pipeline.ledger.store.content(task.id, "call")):
        return None
    answer = await pipeline.judge(replace(unpack_call(packed, Vouched(task.agent, task.id)), trail=call.trail))
    limit = pipeline.policy.config.max_body
    with unreadable_as(Code.UNMASKABLE, "The task's answer cannot be shown here; make the same call again"):
        return as_document(answer.headers, decoded(answer.headers, await read_whole(answer.body, limit), limit))


def _view(task: Task, result: Any = None) -> Answer:
    return Answer.of_json(
        {"task_id": task.id, "state": task.state, "reason": task.reason, "status": task.status, "result": result}
    )
