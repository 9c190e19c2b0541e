"""The retry guard: makes a task of each write and each async call, and answers a repeat from the ledger."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pillion import clock
from pillion.audit.record import Event
from pillion.call import Answer, Effect, InternalCaller
from pillion.guards.deferring import CALLBACK
from pillion.guards.guard import Permitted, offload_if_large
from pillion.guards.stateful import StatefulGuard, unsent_for_want_of_a_store
from pillion.policy.alerts import Level
from pillion.policy.capability import Approval, Capability, Retry
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.tasks import messages
from pillion.tasks.credentials import UpstreamCredential
from pillion.tasks.fingerprint import identifying_parts
from pillion.tasks.packing import pack_call, unpack_refusal, unpack_result
from pillion.tasks.repeats import Repeat, decide, may_be_a_retry_of
from pillion.tasks.sending import Attempt
from pillion.tasks.task import Reason, State, Task, subject_digest
from pillion.wire.headers import edited

MAX_HELD_PER_AGENT = 1000
_GRACE = 2

Rest = Callable[[], Awaitable[Answer]]  # what is left to do once the locks are released


class Writes(StatefulGuard):
    name = "retry guard"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True  # a task that was held under older rules may come through any capability

    async def __call__(self, call: Permitted) -> Answer:
        if isinstance(call.caller, InternalCaller) and call.caller.task_id:
            return await (await self._resume(call, call.caller.task_id))()
        if call.effect is Effect.READ and not call.is_async:
            return await self._next(call)
        call.trail.runs_on = True
        ledger, agent = self._lasting.ledger, f"{call.agent.name} {call.trail.subject}".encode(errors="replace")
        is_guarded = call.effect is Effect.WRITE and (call.capability.retry or call.approval)
        if not is_guarded or not isinstance(body := call.original.body, bytes):
            return await (await self._begin(call, self._new_task(call, fingerprint=os.urandom(32).hex())))()

        parts = identifying_parts(call.original, body, self._max_body)
        prints = await offload_if_large(
            len(body), lambda: ledger.key.digests(agent, call.capability.name.encode(), *parts)
        )
        given_key = call.original.headers.get("idempotency-key", "").strip('"') if call.capability.retry else ""
        keys = ledger.key.digests(agent, given_key.encode()) if given_key else []
        async with ledger.lock(*keys, *prints):
            rest = await self._admit(call, prints, keys)
        return await rest()

    async def _admit(self, call: Permitted, prints: list[str], keys: list[str]) -> Rest:
        """A call has a fingerprint, and its key a digest, under each data key."""
        ledger, now, key = self._lasting.ledger, clock.now(), next(iter(keys), None)
        keyed = await ledger.store.by_key(keys, now) if key else None
        if keyed and keyed.fingerprint not in prints:
            raise messages.key_reused(keyed)
        if keyed and (rest := await self._repeat(call, ledger.current(keyed), same_key=True)):
            return rest
        credential = UpstreamCredential.of(call.original.headers, ledger.key)
        earlier = list(map(ledger.current, await ledger.store.alike(prints, credential, now)))
        alike = next((each for each in earlier if each.credential in credential.digests), None)
        if alike and not (key and alike.outcome_was_delivered):
            if key:
                await ledger.store.attach_key(key, alike.id)
            if rest := await self._repeat(call, alike, same_key=False):
                return rest

        for other in (each for each in earlier if each.credential not in credential.digests):
            is_suspect = may_be_a_retry_of(other, credential.holder, call.capability.retry, now)
            # A key shows intent, unless the client mints one for each try.
            if is_suspect and not (key and (other.outcome_was_delivered or not await ledger.store.has_key(other))):
                raise messages.other_credential()

        task = self._new_task(call, prints[0])
        task = replace(task, credential=credential.digests[0], credential_holder=credential.holder)
        if alike and alike.state is State.UNKNOWN:  # so that an idempotent upstream still knows it for the same write
            task = replace(task, upstream_key=alike.upstream_key)
        return await self._begin(call, task, key)

    async def _begin(self, call: Permitted, task: Task, key: str | None = None) -> Rest:
        ledger, body, is_later = self._lasting.ledger, call.original.body, call.approval or call.is_async
        is_kept = is_later or call.capability.retry or call.asked(CALLBACK)
        packed = pack_call(call.original, body) if is_kept and isinstance(body, bytes) else None
        if not is_later or not packed:
            return await self._start(call, task, packed, key)
        if not task.is_read:
            self._lasting.degradations.refuse_if(task.agent, Level.READ_ONLY)
        if await ledger.store.count(State.PENDING, task.agent) >= MAX_HELD_PER_AGENT:
            detail = f"{MAX_HELD_PER_AGENT} tasks of this agent are already waiting. Nothing was sent or held."
            raise Refusal(Code.OVERLOADED, detail, retry_after=300)
        await ledger.add(task, packed)
        if key:
            await ledger.store.attach_key(key, task.id)
        call.trail.task_id = task.id
        if call.approval:
            self._services.notices.of_held(task, call.approval.notify)
        return lambda: self._outcome(call, task, is_repeat=False)

    async def _repeat(self, call: Permitted, earlier: Task, *, same_key: bool) -> Rest | None:
        ledger = self._lasting.ledger
        wrote_since = earlier.state is State.SUCCEEDED and await ledger.store.wrote_since(earlier)
        repeat = decide(earlier, call.capability.retry, same_key=same_key, wrote_since=wrote_since, now=clock.now())
        if repeat is Repeat.NEW or (repeat is Repeat.SEND_AGAIN and call.approval and not earlier.approvers):
            return None
        call.trail.task_id = earlier.id
        if repeat is Repeat.SEND_AGAIN and call.is_async:
            await ledger.add(earlier := replace(earlier, state=State.PENDING), b"")
        elif repeat is Repeat.SEND_AGAIN:
            return await self._start(call, earlier)
        elif repeat not in (Repeat.PENDING, Repeat.WAIT, Repeat.REPLAY):
            if repeat is Repeat.REJECTED or (repeat is Repeat.UNKNOWN and not call.capability.retry):
                ledger.mark_delivered(earlier)
            raise messages.refusal_for(repeat, earlier, is_a_tool=bool(call.rpc or call.is_served))
        return lambda: self._outcome(call, earlier)

    async def _resume(self, call: Permitted, task_id: str) -> Rest:
        """Sends a task that waited, or fetches the answer of one that has ended."""
        call.trail.task_id = task_id
        async with self._lasting.ledger.holding(task_id) as task:
            if task and task.state is not State.PENDING:
                return lambda: self._outcome(call, task)
            if not task or not self._may_go(call, task):
                raise Refusal(Code.NOT_ALLOWED, "Under the rules in force, this task lacks an approval that it needs.")
            return await self._start(call, task)

    def _may_go(self, call: Permitted, task: Task) -> bool:
        if task.awaits_approval or (task.is_read and call.effect is Effect.WRITE):
            return False
        roles = call.approval.roles if call.approval else task.approver_roles.split()
        approvers = [name for name in task.approvers.split() if self._setting.policy.may_approve(name, roles)]
        return len(approvers) >= (call.approval.approvers if call.approval else bool(task.approvers))

    def _new_task(self, call: Permitted, fingerprint: str) -> Task:
        task_id, now = os.urandom(12).hex(), clock.now()
        keep = (call.capability.retry or Retry()).keep
        held_for = (call.approval.expires or keep) if call.approval else 0
        return Task(
            id=task_id,
            agent=call.agent.name,
            subject=subject_digest(call.trail.subject),
            capability=call.capability.name,
            method=call.method,
            url=self._services.recorder.redactor.place_of(call.original),
            target=self._lasting.ledger.key.digest(str(call.capability.connector or call.url.authority).encode())[:16],
            fingerprint=fingerprint,
            upstream_key=task_id,
            state=State.PENDING,
            is_read=call.effect is Effect.READ,
            callback_at=now if call.asked(CALLBACK) else None,
            approver_roles=" ".join((call.approval or call.capability.approval or Approval()).roles),
            created=now,
            approve_by=now + held_for if call.approval else None,
            keep_until=now + held_for + keep,
        )

    async def _start(self, call: Permitted, task: Task, packed: bytes | None = None, key: str | None = None) -> Rest:
        ledger, retry = self._lasting.ledger, call.capability.retry
        if not task.is_read:
            self._lasting.degradations.refuse_if(task.agent, Level.READ_ONLY)
        running = await ledger.start(task, packed)
        if key:
            await ledger.store.attach_key(key, task.id)
        call.trail.task_id = task.id

        async def send() -> Answer:
            try:
                if not task.is_read:
                    await self._services.recorder.call(Event.INTENT, call.original)
            except StoreError:
                raise unsent_for_want_of_a_store() from None
            call.trail.sent_unguarded = not retry and not task.is_read
            if retry and retry.idempotent and not task.is_read:
                keyed = edited(call.headers, put={"Idempotency-Key": task.upstream_key})
                return await self._next(replace(call, headers=keyed))
            return await self._next(call)

        keep_bytes = self._max_body if retry or call.is_a_task or task.callback_at else -1
        redact = self._services.recorder.redactor.text
        return lambda: Attempt(ledger, task, running, retry or Retry(), keep_bytes, redact).run(send, call.trail)

    async def _outcome(self, call: Permitted, task: Task, *, is_repeat: bool = True) -> Answer:
        """What an agent gets of a task that this call does not send itself."""
        ledger, patience = self._lasting.ledger, call.approval.wait if call.approval and not call.is_async else None
        if task.awaits_approval and patience:
            call.trail.runs_on = False
            task = await ledger.until_ended(task, patience)
        if task.awaits_approval:
            raise messages.refusal_for(Repeat.PENDING, task)
        if call.is_async:
            return messages.receipt(task)
        call.trail.notes["replayed"] = True  # another call's record tells of the sending
        if not task.has_ended:
            task = await ledger.until_ended(task, call.capability.timeout.read + _GRACE, or_paused=True)
        if task.state is State.RUNNING:
            task = await ledger.until_ended(task, or_paused=True)
        if task.waits_for and await ledger.is_paused(task):
            raise messages.paused(task.waits_for)
        if task.state is State.PENDING:
            raise Refusal(Code.OVERLOADED, "This write waits its turn. Make the same call later.", task_id=task.id)
        if task.reason is Reason.REJECTED:
            ledger.mark_delivered(task)
            raise messages.refusal_for(Repeat.REJECTED, task)
        if task.error and task.reason is not Reason.RESOLVED:
            raise unpack_refusal(task.error, task.id)
        if task.state is State.CANCELED:
            raise Refusal(Code.APPROVAL_REJECTED, f"This write was {task.reason}, and was not sent.", task_id=task.id)
        packed = await ledger.store.content(task.id, "answer")
        if not packed and task.state is State.UNKNOWN:
            raise messages.refusal_for(Repeat.UNKNOWN, task)
        answer = unpack_result(packed) if packed else messages.summary(task)
        if is_repeat or not packed:  # doors know a summary by this header too
            answer = replace(answer, headers=edited(answer.headers, put={"Pillion-Replayed": "true"}))
        return replace(answer, on_delivered=lambda: ledger.mark_delivered(task))
