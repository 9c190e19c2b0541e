"""Sends tasks that waited, approved or async, through the pipeline, so that the rules of this moment judge them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from pillion.core.buffers import Buffers, Reservation
from pillion.core.call import AuditDraft
from pillion.core.refusal import Code, Refusal
from pillion.listeners.callbacks import call_back
from pillion.pipeline import Pipeline
from pillion.storage.files import StoreError
from pillion.tasks.packing import pack_refusal, unpack_call
from pillion.tasks.task import Reason, State, Task
from pillion.wire.stream import Stream, make_room

MAX_AT_ONCE = 256
_LONGEST_PAUSE = 60

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, current: Callable[[], Pipeline]) -> None:
        self._current = current
        self._buffers = Buffers()  # apart from those of the calls that may be waiting for these tasks
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._put_off_until: dict[str, tuple[float, float]] = {}  # with the length of that pause

    def send(self, task: Task) -> None:
        """Starts to send a task. One that must wait is sent by a later sweep."""
        is_due = self._put_off_until.get(task.id, (0, 0))[0] <= time.monotonic()
        is_ready = is_due and not task.awaits_approval and self._current().is_in_charge_of(task)
        if is_ready and task.id not in self._sending and len(self._sending) < MAX_AT_ONCE:
            self._sending[task.id] = self._current().ledger.in_background(self._send(task))

    async def sweep(self) -> None:
        free = {task.id: task for task in await self._current().ledger.sweep(self._record_end)}
        self._put_off_until = {task_id: each for task_id, each in self._put_off_until.items() if task_id in free}
        for task in free.values():
            self.send(task)
        await call_back(self._current())

    def _put_off(self, task: Task) -> None:
        """Backs off from a task that cannot be sent for now, since each try is audited and may load a fact's source."""
        pause = min(self._put_off_until.get(task.id, (0, 0.25))[1] * 2, _LONGEST_PAUSE)
        self._put_off_until[task.id] = time.monotonic() + pause, pause

    def _record_end(self, task: Task) -> Awaitable[None]:
        """Audits a task that no call ended: it expired, or a crash cut it off."""
        about = AuditDraft(
            agent=task.agent,
            conversation=task.conversation,
            user=task.end_user,
            capability=task.capability,
            task_id=task.id,
        )
        action, note = (
            ("expire", "expired, and was not sent") if task.reason is Reason.EXPIRED else ("cut off", task.state)
        )
        return self._current().recorder.operator("pillion", action, about, allowed=True, note=f"The task is {note}.")

    async def _send(self, task: Task) -> None:
        pipeline = self._current().for_agent(task.agent)
        try:
            with Reservation(self._buffers, pipeline.policy.config.max_buffered // 2, lambda: task.agent, lambda: True):
                await self._send_within_its_room(pipeline, task)
            if task.callback_at:
                await call_back(self._current())
        except StoreError as error:
            logger.error("a task must wait", extra={"task_id": task.id, "cause": str(error)})
        finally:
            del self._sending[task.id]

    async def _send_within_its_room(self, pipeline: Pipeline, task: Task) -> None:
        async with pipeline.ledger.lock(task.fingerprint):  # whoever added it may not have committed yet
            size = await pipeline.ledger.store.size_of_call(task.id)
        await make_room(size)
        if not (packed := await pipeline.ledger.store.content(task.id, "call")):
            return
        call = unpack_call(packed, task)
        call.audit.notes |= {"approved_by": task.approvers} if task.approvers else {"async": True}
        try:
            if isinstance(body := (await pipeline.handle(call)).body, Stream):
                await body.aclose()  # the ledger reads on
        except Refusal as refusal:
            if refusal.code is Code.FACT_UNAVAILABLE or (refusal.code is Code.AGENT_DEGRADED and task.approvers):
                self._put_off(task)
            elif not refusal.retryable and refusal.code is not Code.APPROVAL_PENDING:
                await _give_up(pipeline, task.id, refusal)


async def _give_up(pipeline: Pipeline, task_id: str, refusal: Refusal) -> None:
    async with pipeline.ledger.holding(task_id) as task:
        if task and task.state is State.PENDING:
            error = pack_refusal(refusal, pipeline.recorder.redactor.text)
            await pipeline.ledger.close(task, State.FAILED, Reason.REFUSED, error=error)
