"""Tells an agent that its task has ended, at the address that it named. Each try is an audited call."""

from contextlib import suppress
from dataclasses import replace

from pillion import clock
from pillion.connectors import webhooks
from pillion.core.caller import Principal
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.guards.callbacks import callback_of
from pillion.listeners.tasks import view
from pillion.pipeline import Pipeline
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.policy.rules import Agent
from pillion.protocols.http.response import HttpResponse
from pillion.storage.files import StoreError
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Task
from pillion.wire.stream import discard

MAX_TRIES = 10
_LONGEST_TRY = 10


async def call_back(pipeline: Pipeline) -> None:
    store = pipeline.ledger.store
    for task in filter(pipeline.is_in_charge_of, await store.due_a_callback(clock.now())):
        if await store.note_callback(task, clock.now() + _LONGEST_TRY if task.callbacks < MAX_TRIES - 1 else None):
            pipeline.ledger.in_background(_try(pipeline.for_agent(task.agent), task))


async def _try(pipeline: Pipeline, task: Task) -> None:
    store, tries = pipeline.ledger.store, task.callbacks + 1
    with suppress(StoreError):
        try:
            is_over = (await _deliver(pipeline, task)).status < 300
        except Refusal as refusal:
            is_over = not refusal.retryable
        again_at = None if is_over or tries >= MAX_TRIES else clock.now() + 2**task.callbacks
        await store.execute("UPDATE tasks SET callback_at = ? WHERE id = ?", (again_at, task.id))


async def _deliver(pipeline: Pipeline, task: Task) -> Result:
    if not (packed := await pipeline.ledger.store.content(task.id, "call")):
        return HttpResponse.of_json(None)
    call = unpack_call(packed, task)
    call = replace(call, operation=replace(call.operation, body=b""), task=None)
    call.audit.notes["callback"] = task.callbacks + 1

    async def send(agent: Agent, principal: Principal) -> Result:
        permitted = pipeline.match(call, agent, principal)
        url, pattern = callback_of(permitted, pipeline.policy)
        rule, told = permitted.capability.callback, await view(pipeline, call, task, agent, principal)
        assert rule and isinstance(told.body, bytes)
        request = webhooks.signed(url, pipeline.secrets.get(rule.signing_key, ""), task.id, told.body)
        reply = await pipeline.hub.forwarder.send(request, Effect.READ, AddressScope.of(pattern.host), BRIEF)
        await discard(reply.body)
        if reply.status < 300 and told.on_delivered:
            told.on_delivered()
        return HttpResponse(reply.status, reply.headers)

    return await pipeline.serve(call, send)
