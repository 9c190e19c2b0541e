"""Sends a task: its intent is committed first, and its outcome afterwards."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pillion.alerts.degradations import Degradations
from pillion.audit.record import Event
from pillion.audit.recorder import Recorder
from pillion.core.refusal import unsent_for_want_of_a_store
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.alerts import Level
from pillion.policy.capability import Retry
from pillion.stages.stage import Handler
from pillion.storage.files import StoreError
from pillion.tasks.ledger import Ledger
from pillion.tasks.sending import Attempt
from pillion.tasks.task import Task
from pillion.wire.headers import edited
from pillion.wire.values import replace

Rest = Callable[[], Awaitable[Result]]  # what is left to do once the ledger's locks are released


@dataclass(frozen=True)
class TaskSender:
    ledger: Ledger
    recorder: Recorder
    degradations: Degradations
    max_body: int

    async def start(
        self,
        call: Permitted,
        task: Task,
        onward: Handler,
        packed: bytes | None = None,
        idempotency_key: str | None = None,
    ) -> Rest:
        """Marks the task as running. The caller holds its lock."""
        retry = call.capability.retry
        if not task.is_read:
            self.degradations.refuse_if(task.agent, Level.READ_ONLY)
        running = await self.ledger.start(task, packed)
        if idempotency_key:
            await self.ledger.store.attach_key(idempotency_key, task.id)
        call.audit.task_id = task.id

        async def send() -> Result:
            operation = call.operation
            if not task.is_read:
                try:
                    await self.recorder.call(Event.INTENT, replace(call, operation=call.original))
                except StoreError:
                    raise unsent_for_want_of_a_store() from None
                call.audit.sent_unguarded = not retry
                if retry and retry.idempotent:
                    operation = operation.with_headers(
                        edited(operation.headers, put={"Idempotency-Key": task.upstream_key})
                    )
            return await onward(replace(call, operation=operation, task_id=task.id))

        keep_bytes = self.max_body if retry or call.task or task.callback_at else -1
        attempt = Attempt(self.ledger, task, running, retry or Retry(), keep_bytes, self.recorder.redactor.text)
        return lambda: attempt.run(send)
