"""Sends a task that has been started, and settles it with whatever comes of that."""

from collections.abc import Awaitable, Callable

from pillion import clock
from pillion.core.refusal import Code, Paused, Refusal
from pillion.core.result import Outcome, Result
from pillion.policy.capability import Retry
from pillion.tasks.ledger import Ledger
from pillion.tasks.packing import pack_refusal, pack_result
from pillion.tasks.recording import Recording
from pillion.tasks.task import Reason, State, Task
from pillion.wire.stream import Stream
from pillion.wire.values import replace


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

    async def run(self, send: Callable[[], Awaitable[Result]]) -> Result:
        self._ledger.mark_in_flight(self._task)
        try:
            response = await send()
        except Paused as paused:
            await self._ledger.pause(self._task, str(paused.task_id), paused.journal)
            raise
        except Refusal as refusal:
            self._task = replace(self._task, is_read=True) if refusal.wrote_nothing else self._task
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
            await (self._failed(body) if isinstance(body, Refusal) else self._answered(response, body))

        self._task = replace(self._task, is_read=True) if response.wrote_nothing else self._task
        body = response.body
        if isinstance(body, Stream):
            recording = Recording(body, self._keep_bytes, finish)
            self._ledger.in_background(recording.run())
            body = recording.stream
        else:
            await finish(body if len(body) <= self._keep_bytes else None)
        return replace(
            response, body=body, task_id=self._task.id, on_delivered=lambda: self._ledger.mark_delivered(self._task)
        )

    async def _answered(self, response: Result, body: bytes | None) -> None:
        if (outcome := response.outcome(self._retry.safe_statuses)) is Outcome.SUCCEEDED:
            state = State.SUCCEEDED
        elif self._task.is_read or outcome is Outcome.DECLINED:
            state = State.FAILED
        else:
            state = State.UNKNOWN
        self._end(state=state, reason=Reason.ANSWERED, status=response.status)
        await self._ledger.settle(self._task, None if body is None else pack_result(response, body))

    async def _failed(self, refusal: Refusal) -> None:
        refusal.task_id = self._task.id
        if refusal.wrote_nothing:  # if it had paused, nobody is there to be told, and its next repeat must be
            self._task = replace(self._task, waits_for=self._before.waits_for)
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
