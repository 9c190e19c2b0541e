"""The retry guard: makes every write a task, holds one that needs approval, and answers a repeat from the ledger."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from pillion.audit.record import Event
from pillion.call import Answer, Effect, Vouched
from pillion.guards.guard import Permitted, sized
from pillion.guards.stateful import StatefulGuard
from pillion.policy.capability import Approval, Capability, Retry
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.tasks import wording
from pillion.tasks.fingerprint import identifying_parts
from pillion.tasks.ledger import Flight
from pillion.tasks.packing import pack_call, unpack_answer
from pillion.tasks.repeats import Repeat, decide
from pillion.tasks.sending import Attempt
from pillion.tasks.task import State, Task
from pillion.wire.headers import edited

MAX_HELD_PER_AGENT = 1000

Rest = Callable[[], Awaitable[Answer]]  # what is left to do once the locks are released


class Writes(StatefulGuard):
    name = "retry guard"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True  # a task that was held under older rules may come through any capability

    async def __call__(self, call: Permitted) -> Answer:
        if call.effect is Effect.READ:
            return await self._next(call)
        call.trail.runs_on = True
        if isinstance(call.caller, Vouched) and call.caller.task_id:
            return await (await self._resume(call, call.caller.task_id))()
        ledger, agent = self._lasting.ledger, call.agent.name.encode()
        body = call.original.body if call.capability.retry or call.approval else None
        if not isinstance(body, bytes):
            return await (await self._start(call, self._new_task(call, fingerprint=os.urandom(32).hex())))()

        parts = identifying_parts(call.original, body, self._max_body)
        fingerprint = await sized(len(body), lambda: ledger.key.digest(agent, call.capability.name.encode(), *parts))
        given_key = call.original.headers.get("idempotency-key", "").strip('"') if call.capability.retry else ""
        key = ledger.key.digest(agent, given_key.encode()) if given_key else None
        async with ledger.lock(key) if key else nullcontext(), ledger.lock(fingerprint):
            rest = await self._admit(call, body, fingerprint, key)
        return await rest()

    async def _admit(self, call: Permitted, body: bytes, fingerprint: str, key: str | None) -> Rest:
        ledger, now = self._lasting.ledger, time.time()
        keyed = await ledger.store.by_key(key, now) if key else None
        if keyed and keyed.fingerprint != fingerprint:
            raise wording.key_reused(keyed)
        if keyed and (rest := await self._repeat(call, ledger.current(keyed), same_key=True)):
            return rest
        alike = await ledger.store.newest_with(fingerprint, now)
        alike = alike and ledger.current(alike)
        if alike and not (key and alike.gave_its_outcome):
            if key:
                await ledger.store.attach_key(key, alike.id)
            if rest := await self._repeat(call, alike, same_key=False):
                return rest

        task = self._new_task(call, fingerprint)
        if alike and alike.state is State.UNKNOWN:  # so that an idempotent upstream still knows it for the same write
            task = replace(task, upstream_key=alike.upstream_key)
        packed = pack_call(call.original, body)
        if not call.approval:
            return await self._start(call, task, packed, key)
        await self._hold(task, packed, key)
        call.trail.task_id = task.id
        raise wording.refusal_for(Repeat.PENDING, task)

    async def _repeat(self, call: Permitted, earlier: Task, *, same_key: bool) -> Rest | None:
        ledger = self._lasting.ledger
        wrote_since = earlier.state is State.SUCCEEDED and await ledger.store.wrote_since(earlier)
        repeat = decide(earlier, call.capability.retry, same_key=same_key, wrote_since=wrote_since, now=time.time())
        if repeat is Repeat.NEW or (repeat is Repeat.SEND_AGAIN and call.approval and not earlier.decided_by):
            return None
        call.trail.task_id = earlier.id
        if repeat is Repeat.SEND_AGAIN:
            return await self._start(call, earlier)
        if repeat in (Repeat.WAIT, Repeat.REPLAY):
            flight = ledger.flight(earlier) if repeat is Repeat.WAIT else None
            return lambda: self._replay(call, earlier, flight)
        if repeat is Repeat.REJECTED or (repeat is Repeat.UNKNOWN and not call.capability.retry):
            ledger.mark_given(earlier)
        raise wording.refusal_for(repeat, earlier)

    async def _resume(self, call: Permitted, task_id: str) -> Rest:
        """Sends a task that was approved, or fetches the answer of one that has ended."""
        call.trail.task_id = task_id
        async with self._lasting.ledger.holding(task_id) as task:
            if task and task.state is not State.PENDING:
                return lambda: self._replay(call, task, None)
            operator = self._setting.policy.operators.get(task.decided_by or "") if task else None
            if not task or not operator or (call.approval and set(call.approval.roles).isdisjoint(operator.roles)):
                raise Refusal(Code.NOT_ALLOWED, "Under the rules in force, its operator may not approve this write.")
            return await self._start(call, task)

    def _new_task(self, call: Permitted, fingerprint: str) -> Task:
        task_id, now = os.urandom(12).hex(), time.time()
        keep = (call.capability.retry or Retry()).keep
        held_for = (call.approval.expires or keep) if call.approval else 0
        return Task(
            id=task_id,
            agent=call.agent.name,
            capability=call.capability.name,
            method=call.method,
            url=self._services.recorder.redactor.place_of(call.original),
            target=self._lasting.ledger.key.digest(str(call.capability.connector or call.url.authority).encode())[:16],
            fingerprint=fingerprint,
            upstream_key=task_id,
            state=State.PENDING,
            approver_roles=" ".join((call.approval or call.capability.approval or Approval()).roles),
            created=now,
            approve_by=now + held_for if call.approval else None,
            keep_until=now + held_for + keep,
        )

    async def _hold(self, task: Task, packed: bytes, key: str | None) -> None:
        store = self._lasting.ledger.store
        if await store.count(State.PENDING, task.agent) >= MAX_HELD_PER_AGENT:
            detail = f"{MAX_HELD_PER_AGENT} writes of this agent already wait for approval. Nothing was sent or held."
            raise Refusal(Code.OVERLOADED, detail, retry_after=300)
        await store.save(task, call=packed)
        if key:
            await store.attach_key(key, task.id)

    async def _start(self, call: Permitted, task: Task, packed: bytes | None = None, key: str | None = None) -> Rest:
        ledger, retry = self._lasting.ledger, call.capability.retry
        running = await ledger.start(task, packed)
        call.trail.task_id = task.id

        async def send() -> Answer:
            try:
                if key:
                    await ledger.store.attach_key(key, task.id)
                await self._services.recorder.call(Event.INTENT, call.original)
            except StoreError:
                raise Refusal(Code.STORE_UNAVAILABLE, "Nothing was sent: Pillion cannot keep its records.") from None
            call.trail.sent_unguarded = not retry
            if retry and retry.idempotent:
                return await self._next(
                    replace(call, headers=edited(call.headers, put={"Idempotency-Key": task.upstream_key}))
                )
            return await self._next(call)

        keep_bytes = self._max_body if retry or call.approval else -1
        return lambda: Attempt(ledger, task, running, retry or Retry(), keep_bytes).run(send)

    async def _replay(self, call: Permitted, task: Task, flight: Flight | None) -> Answer:
        ledger = self._lasting.ledger
        call.trail.notes["replayed"] = True
        if flight:
            if failure := await asyncio.shield(flight):
                raise failure
            task = ledger.current(await ledger.store.by_id(task.id) or task)
        packed = await ledger.store.content(task.id, "answer")
        if not packed and task.state not in (State.SUCCEEDED, State.FAILED):
            raise wording.refusal_for(Repeat.UNKNOWN, task)
        answer = unpack_answer(packed) if packed else wording.summary(task)
        headers = edited(answer.headers, put={"Pillion-Replayed": "true"})
        return replace(answer, headers=headers, on_given=lambda: ledger.mark_given(task))
