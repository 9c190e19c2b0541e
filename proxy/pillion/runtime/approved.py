"""Sends approved writes through the pipeline, so that the rules of this moment judge them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pillion.call import Vouched
from pillion.pipeline import Pipeline
from pillion.refusal import Refusal
from pillion.storage.files import StoreError
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Reason, State, Task
from pillion.wire.stream import discard

logger = logging.getLogger(__name__)


class ApprovedWrites:
    def __init__(self, current: Callable[[], Pipeline]) -> None:
        self._current = current
        self._sending: dict[str, asyncio.Task[None]] = {}

    def send(self, task: Task) -> Awaitable[None]:
        if task.id not in self._sending:
            self._sending[task.id] = self._current().ledger.in_background(self._send(task))
        return self._sending[task.id]

    async def sweep(self) -> None:
        """Takes up what a crash or a passing refusal left approved and unsent."""
        for task in await self._current().ledger.sweep():
            self.send(task)

    async def _send(self, task: Task) -> None:
        pipeline = self._current()
        try:
            if packed := await pipeline.ledger.store.content(task.id, "call"):
                call = unpack_call(packed, Vouched(task.agent, task.id))
                call.trail.task_id, call.trail.notes["approved_by"] = task.id, task.decided_by
                try:
                    await discard((await pipeline.handle(call)).body)
                except Refusal as refusal:
                    if not refusal.retryable:
                        await self._give_up(pipeline, task.id, refusal)
        except StoreError as error:
            logger.error("an approved write must wait", extra={"task_id": task.id, "cause": str(error)})
        finally:
            del self._sending[task.id]

    async def _give_up(self, pipeline: Pipeline, task_id: str, refusal: Refusal) -> None:
        async with pipeline.ledger.holding(task_id) as task:
            if task and task.state is State.PENDING:
                note = pipeline.services.recorder.redactor.text(f"{refusal.code}: {refusal.detail}")
                await pipeline.ledger.close(task, State.FAILED, Reason.REFUSED, note=note)
