"""Keeps the calls that are sent later: those that are held for approval, and async ones."""

import os
from dataclasses import dataclass

from pillion import clock
from pillion.alerts.degradations import Degradations
from pillion.alerts.notifications import Notifications
from pillion.audit.redaction import Redactor
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.guards.permitted import Permitted
from pillion.policy.alerts import Level
from pillion.policy.capability import Approval, Retry
from pillion.tasks import messages
from pillion.tasks.holds import HoldContext
from pillion.tasks.ledger import Ledger
from pillion.tasks.packing import pack_call
from pillion.tasks.summaries import TaskSummary
from pillion.tasks.task import State, Task, subject_digest
from pillion.wire.values import replace

MAX_WAITING_PER_AGENT = 1000


@dataclass(frozen=True)
class TaskQueue:
    ledger: Ledger
    redactor: Redactor
    degradations: Degradations
    notifications: Notifications

    def new_task(self, call: Permitted, fingerprint: str) -> Task:
        task_id, now, rule, target = os.urandom(12).hex(), clock.now(), call.capability, call.original.target
        keep, approval = (rule.retry or Retry()).keep, call.approval
        held_for = (approval.expires or keep) if approval else 0
        return Task(
            id=task_id,
            agent=call.agent.name,
            subject=subject_digest(call.principal.owner),
            conversation=call.audit.conversation,
            end_user=call.audit.user,
            capability=rule.name,
            method=target.method,
            url=self.redactor.place_of(call.original),
            target=self.ledger.key.digest(str(rule.routes or target.host).encode())[:16],
            fingerprint=fingerprint,
            upstream_key=task_id,
            state=State.PENDING,
            is_read=call.effect is Effect.READ,
            callback_at=now if call.options.callback else None,
            approver_roles=" ".join((rule.approval or Approval()).roles),
            created=now,
            approve_by=now + held_for if approval else None,
            keep_until=now + held_for + keep,
        )

    async def add(self, call: Permitted, task: Task, idempotency_key: str | None) -> None:
        if not task.is_read:
            self.degradations.refuse_if(task.agent, Level.READ_ONLY)
        if await self.ledger.store.count(State.PENDING, task.agent) >= MAX_WAITING_PER_AGENT:
            detail = f"{MAX_WAITING_PER_AGENT} tasks of this agent are already waiting. Nothing was sent or held."
            raise Refusal(Code.OVERLOADED, detail, retry_after=300)
        task = replace(task, summary=self._summary(call)) if call.approval else task
        await self.ledger.add(task, pack_call(call), HoldContext.of(call, self.ledger.key) if call.approval else None)
        if idempotency_key:
            await self.ledger.store.attach_key(idempotency_key, task.id)
        call.audit.task_id = task.id
        if approval := call.approval:
            self.notifications.of_held(task, approval.notify)

    async def is_covered_by_approval(self, call: Permitted, task: Task) -> bool:
        """Reports whether the task's approvers saw every requirement that the call now fails."""
        fails_one = any(reason.requirement for reason in call.hold_reasons)
        return not fails_one or (await self.ledger.store.hold_context(task.id)).covers(call)

    async def hold_again(self, call: Permitted, task: Task) -> Refusal:
        """Puts a task back before the approvers, with its reasons and facts as they now are."""
        fresh, context = self.new_task(call, task.fingerprint), HoldContext.of(call, self.ledger.key)
        task = replace(task, approvers="", decided_by=None, approve_by=fresh.approve_by, keep_until=fresh.keep_until)
        await self.ledger.store.save(task := replace(task, summary=self._summary(call)), context=context)
        self.notifications.of_held(task, call.approval.notify if call.approval else ())
        return messages.pending(task, context.reasons)

    def _summary(self, call: Permitted) -> str:
        reasons = [each.text for each in call.hold_reasons]
        return TaskSummary.of(call.original, call.capability, reasons, self.redactor).packed()
