"""Makes a task of each write and each async call, and answers a repeat from the ledger."""

import os
from collections.abc import Awaitable
from dataclasses import dataclass
from itertools import chain

from pillion import clock
from pillion.core.offload import offload_if_large
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.ledger.outcomes import outcome_for
from pillion.stages.ledger.queue import TaskQueue
from pillion.stages.ledger.sender import Rest, TaskSender
from pillion.stages.stage import Journey, Stage
from pillion.tasks import messages
from pillion.tasks.credentials import UpstreamCredential
from pillion.tasks.ledger import Ledger
from pillion.tasks.packing import pack_call
from pillion.tasks.repeats import Repeat, decide, may_be_a_retry_of
from pillion.tasks.task import State, Task
from pillion.wire.values import replace


@dataclass
class RetryGuard(Stage):
    ledger: Ledger
    sender: TaskSender
    queue: TaskQueue

    name = "retry guard"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True  # any call can be async

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        may_be_a_task = call.options.is_async or call.hold_reasons or call.relies_on_approval
        is_plain_read = call.effect is Effect.READ and not may_be_a_task
        return self.onward(call) if is_plain_read else self._as_a_task(call)

    async def _as_a_task(self, call: Permitted) -> Result:
        call.disconnect.is_survived = True
        key, owner, original = self.ledger.key, call.principal.key.encode(errors="replace"), call.original
        # A write that its context now lets through may have been held before, and must not go out beside that task.
        is_watched = call.effect is Effect.WRITE and (call.capability.retry or call.capability.reads_context)
        is_guarded = is_watched or call.hold_reasons or call.relies_on_approval
        if not is_guarded or not isinstance(original.body, bytes):
            return await (await self._begin(call, self.queue.new_task(call, os.urandom(32).hex())))()

        # A call has a fingerprint, and its idempotency key a digest, under each data key.
        parts = chain([owner, call.capability.name.encode()], original.fingerprint(self.max_body))
        prints = await offload_if_large(original.weight, lambda: key.digests(*parts))
        given_key = call.options.idempotency_key if call.capability.retry else ""
        keys = key.digests(owner, given_key.encode()) if given_key else []
        async with self.ledger.lock(*keys, *prints):
            rest = await self._admit(call, prints, keys)
        return await rest()

    async def _admit(self, call: Permitted, prints: list[str], keys: list[str]) -> Rest:
        ledger, now, key = self.ledger, clock.now(), next(iter(keys), None)
        keyed = await ledger.store.by_key(keys, now) if key else None
        if keyed and keyed.fingerprint not in prints:
            raise messages.key_reused(keyed)
        if keyed and (rest := await self._repeat(call, ledger.current(keyed), same_key=True)):
            return rest

        credential = UpstreamCredential.of(call.original.headers, ledger.key)
        earlier = list(map(ledger.current, await ledger.store.alike(prints, credential, now)))
        own = next((each for each in earlier if each.credential in credential.digests), None)
        if own and not (key and own.outcome_was_delivered):
            if key:
                await ledger.store.attach_key(key, own.id)
            if rest := await self._repeat(call, own, same_key=False):
                return rest
        for other in (each for each in earlier if each.credential not in credential.digests and not each.is_read):
            is_suspect = may_be_a_retry_of(other, credential.holder, call.capability.retry, now)
            # A key shows intent, unless the client mints one for each try.
            if is_suspect and not (key and (other.outcome_was_delivered or not await ledger.store.has_key(other))):
                raise messages.other_credential()

        is_known_later = call.capability.retry or call.hold_reasons
        task = self.queue.new_task(call, prints[0] if is_known_later else os.urandom(32).hex())
        task = replace(task, credential=credential.digests[0], credential_holder=credential.holder)
        if own and own.state is State.UNKNOWN:  # so that an idempotent upstream still knows it for the same write
            task = replace(task, upstream_key=own.upstream_key)
        return await self._begin(call, task, key)

    async def _begin(self, call: Permitted, task: Task, key: str | None = None) -> Rest:
        if call.refusal_unless_repeat:
            raise call.refusal_unless_repeat
        if call.hold_reasons and not call.operation.can_wait:
            reasons = " ".join(each.text for each in call.hold_reasons)
            raise Refusal(Code.NOT_ALLOWED, f"This was not sent: a message of an open stream cannot be held. {reasons}")
        if call.hold_reasons or call.options.is_async:
            await self.queue.add(call, task, key)
            return lambda: outcome_for(call, task, self.ledger, is_repeat=False)
        if call.effect is Effect.READ:
            call.disconnect.is_survived = False
            return lambda: self.onward(call)
        is_kept = (call.capability.retry or call.options.callback) and isinstance(call.original.body, bytes)
        return await self.sender.start(call, task, self.onward, pack_call(call) if is_kept else None, key)

    async def _repeat(self, call: Permitted, earlier: Task, *, same_key: bool) -> Rest | None:
        """Returns None if the call is to be treated as new."""
        ledger = self.ledger
        wrote_since = earlier.state is State.SUCCEEDED and await ledger.store.wrote_since(earlier)
        repeat = decide(earlier, call.capability.retry, same_key=same_key, wrote_since=wrote_since, now=clock.now())
        if call.operation.is_shown_not_done and earlier.state in (State.SUCCEEDED, State.UNKNOWN):
            return None
        is_stopped = call.refusal_unless_repeat or (any(each.requirement for each in call.hold_reasons))
        if repeat is Repeat.NEW and is_stopped and not wrote_since and _succeeded_lately(call, earlier):
            repeat = Repeat.REPLAY  # a PUT or a DELETE could be sent again, but it has changed its own facts
        if repeat is Repeat.NEW or (repeat is Repeat.SEND_AGAIN and not await self._may_send_again(call, earlier)):
            return None
        call.audit.task_id = earlier.id
        if repeat is Repeat.SEND_AGAIN and call.options.is_async:
            await ledger.add(earlier := replace(earlier, state=State.PENDING), b"")
        elif repeat is Repeat.SEND_AGAIN:
            return await self.sender.start(call, earlier, self.onward)
        elif repeat not in (Repeat.PENDING, Repeat.WAIT, Repeat.REPLAY):
            if repeat is Repeat.REJECTED or (repeat is Repeat.UNKNOWN and not call.capability.retry):
                ledger.mark_delivered(earlier)
            raise messages.refusal_for(repeat, earlier, is_a_tool=call.operation.is_tool_call)
        return lambda: outcome_for(call, earlier, ledger)

    async def _may_send_again(self, call: Permitted, earlier: Task) -> bool:
        if call.refusal_unless_repeat and earlier.state is State.UNKNOWN:  # the first try may have changed the facts
            raise messages.refusal_for(Repeat.UNKNOWN, earlier)
        if call.refusal_unless_repeat:
            return False
        return not call.hold_reasons or bool(
            earlier.approvers and await self.queue.is_covered_by_approval(call, earlier)
        )


def _succeeded_lately(call: Permitted, earlier: Task) -> bool:
    retry, is_a_success = call.capability.retry, earlier.state is State.SUCCEEDED and not earlier.is_read
    return bool(retry and is_a_success and clock.now() - (earlier.ended or 0) <= retry.window)
