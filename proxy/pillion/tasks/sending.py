"""Sends a task that has been started, and settles it with whatever comes of that."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pillion import clock
from pillion.call import NOT_CARRIED_OUT, Answer, Trail
from pillion.policy.capability import Retry
from pillion.refusal import Code, Paused, Refusal
from pillion.tasks.ledger import Ledger
from pillion.tasks.packing import pack_refusal, pack_result
from pillion.tasks.recording import Recording
from pillion.tasks.task import Reason, State, Task
from pillion.wire.stream import Stream


class Attempt:
    def __init__(
        self, ledger: Ledger, before: Task, running: Task, retry: Retry, keep_bytes: int, redact: Callable[[str], str]
    ) -> None:
        self._ledger = ledger
        self._before = before
        self._task = running
        self._retry = retry
        self._keep_bytes = keep_bytes
        self._redact = redact

    async def run(self, send: Callable[[], Awaitable[Answer]], trail: Trail) -> Answer:
        self._ledger.mark_in_flight(self._task)
        try:
            answer = await send()
        except Paused as paused:
            await self._ledger.pause(self._task, str(paused.task_id), paused.journal)
            raise
        except Refusal as refusal:
            self._task = replace(self._task, is_read=True) if trail.only_read else self._task
            await self._failed(refusal)
            raise
        except BaseException:
            if self._task.is_read:  # it stays running in the store, and so is run again
                await self._ledger.settle(self._task)
            else:
                detail = "The write was cut off, and may have happened."
                await self._failed(Refusal(Code.OUTCOME_UNKNOWN, detail, sent=True))
            raise

        async def finish(body: bytes | Refusal | None) -> None:
            await (self._failed(body) if isinstance(body, Refusal) else self._answered(answer, body))

        self._task = replace(self._task, is_read=True) if trail.only_read else self._task
        body = answer.body
        if isinstance(body, Stream):
            recording = Recording(body, self._keep_bytes, finish)
            self._ledger.in_background(recording.run())
            body = recording.stream
        else:
            await finish(body if len(body) <= self._keep_bytes else None)
        return replace(answer, body=body, on_delivered=lambda: self._ledger.mark_delivered(self._task))

    async def _answered(self, answer: Answer, body: bytes | None) -> None:
        if answer.status < 400 and answer.status not in NOT_CARRIED_OUT:
            state = State.SUCCEEDED
        elif self._task.is_read or answer.status < 500 or answer.status in self._retry.safe_statuses:
            state = State.FAILED
        else:
            state = State.UNKNOWN
        self._end(state=state, reason=Reason.ANSWERED, status=answer.status)
        await self._ledger.settle(self._task, None if body is None else pack_result(answer, body))

    async def _failed(self, refusal: Refusal) -> None:
        refusal.task_id = self._task.id
        self._task = replace(self._task, error=pack_refusal(refusal, self._redact))
        if self._task.is_read:
            self._end(state=State.FAILED, reason=Reason.NO_ANSWER if refusal.sent else Reason.REFUSED)
        elif refusal.sent:
            self._end(state=State.UNKNOWN, reason=Reason.NO_ANSWER)
        elif self._before.state is State.UNKNOWN:  # this attempt did nothing, but the one before it may have
            self._end(state=State.UNKNOWN, reason=Reason.NO_ANSWER, sent=self._before.sent)
        else:
            reason = Reason.NEVER_SENT if refusal.blames_upstream else Reason.REFUSED
            self._end(state=State.FAILED, reason=reason, sent=None)
        await self._ledger.settle(self._task)

    def _end(self, **changes: object) -> None:
        now = clock.now()
        self._task = replace(self._task, ended=now, keep_until=now + self._retry.keep, **changes)  # type: ignore[arg-type]
