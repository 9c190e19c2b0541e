"""Gives an agent the outcome of a task that this call does not send itself, waiting for it if need be."""

from pillion.core.refusal import Code, Refusal
from pillion.core.result import REPLAYED, Result
from pillion.guards.permitted import Permitted
from pillion.tasks import messages
from pillion.tasks.ledger import Ledger
from pillion.tasks.packing import unpack_refusal, unpack_result
from pillion.tasks.repeats import Repeat
from pillion.tasks.task import Reason, State, Task
from pillion.wire.headers import edited
from pillion.wire.values import replace

_GRACE = 2


async def outcome_for(call: Permitted, task: Task, ledger: Ledger, *, is_repeat: bool = True) -> Result:
    if task.awaits_approval and call.approval and call.approval.wait and not call.options.is_async:
        call.disconnect.is_survived = False
        task = await ledger.until_ended(task, call.approval.wait)
    if task.awaits_approval:
        raise messages.pending(task, (await ledger.store.hold_context(task.id)).reasons)
    if call.options.is_async:
        return messages.receipt(task)

    if task.state is State.PENDING and (refusal := call.refusal_unless_repeat) and refusal.retryable:
        raise refusal  # the approved write waits for the same fact
    call.audit.notes["replayed"] = True  # another call's record tells of the sending
    if not task.has_ended:
        task = await ledger.until_ended(task, call.capability.timeout.read + _GRACE, or_paused=True)
    if task.state is State.RUNNING:
        task = await ledger.until_ended(task, or_paused=True)
    if task.waits_for and await ledger.is_paused(task):
        raise messages.paused(task.waits_for, task.id)
    if task.state is State.PENDING:
        raise Refusal(Code.OVERLOADED, "This write waits its turn. Make the same call later.", task_id=task.id)
    return await stored_result(call, task, ledger, is_repeat=is_repeat)


async def stored_result(call: Permitted, task: Task, ledger: Ledger, *, is_repeat: bool = True) -> Result:
    """Returns the result of a task that has ended, or raises the refusal that ended it."""
    if task.reason is Reason.REJECTED:
        ledger.mark_delivered(task)
        raise messages.refusal_for(Repeat.REJECTED, task)
    if task.error and task.reason is not Reason.RESOLVED:
        if task.reason is Reason.REFUSED and task.waits_for:
            ledger.mark_delivered(task)
        raise unpack_refusal(task.error, task.id)
    if task.state is State.CANCELED:
        raise Refusal(Code.APPROVAL_REJECTED, f"This write was {task.reason}, and was not sent.", task_id=task.id)
    packed = await ledger.store.content(task.id, "answer")
    if not packed and task.state is State.UNKNOWN:
        raise messages.refusal_for(Repeat.UNKNOWN, task)
    result = unpack_result(packed, call.capability, call.operation) if packed else messages.summary(task)
    if is_repeat or not packed:  # listeners know a summary by this header too
        result = replace(result, headers=edited(result.headers, put={REPLAYED: "true"}))
    return replace(result, is_stored=True, task_id=task.id, on_delivered=lambda: ledger.mark_delivered(task))
