"""What the retry guard and approval tell an agent."""

from collections.abc import Iterable

from pillion.core.refusal import Code, Paused, Refusal
from pillion.core.repeating import repeat_advice
from pillion.core.result import Result
from pillion.protocols.http.response import HttpResponse, Receipt
from pillion.tasks.repeats import Repeat
from pillion.tasks.task import Task

_REFUSALS = {
    Repeat.UNKNOWN: (
        Code.OUTCOME_UNKNOWN,
        "The same write was sent before and may have happened, so it was not sent again. Do not retry or reword it: "
        "check with a read whether it took effect, or ask an operator to resolve the task.",
    ),
    Repeat.EXHAUSTED: (
        Code.RETRY_EXHAUSTED,
        "This write has failed as many times as its rule allows, and was not sent again. Stop, and report the failure.",
    ),
    Repeat.REJECTED: (Code.APPROVAL_REJECTED, "An operator rejected this call, and it was not sent. Do not retry it."),
    Repeat.POSSIBLE_DUPLICATE: (
        Code.POSSIBLE_DUPLICATE,
        "The same write already succeeded a short while ago, and was not sent again.",
    ),
}


def other_credential() -> Refusal:
    """Names no task, since that belongs to the other credential."""
    detail = (
        "Nothing was sent: the same write was made with another credential, and this could be its retry. If it is, "
        "repeat it with the first credential or Idempotency-Key. If it is another user's, wait until the first "
        "has ended."
    )
    return Refusal(Code.POSSIBLE_DUPLICATE, detail)


def pending(task: Task, reasons: Iterable[str]) -> Refusal:
    detail = (
        f"This {'call' if task.is_read else 'write'} has NOT been sent: it waits for an operator's approval.",
        *reasons,
        "Do not report it as done, and do not change it. The same call, made later, fetches the outcome.",
    )
    return Refusal(Code.APPROVAL_PENDING, " ".join(detail), task_id=task.id)


def refusal_for(repeat: Repeat, task: Task, *, is_a_tool: bool = False) -> Refusal:
    code, detail = _REFUSALS[repeat]
    note = f" The operator's note: {task.note}" if repeat is Repeat.REJECTED and task.note else ""
    if repeat is Repeat.POSSIBLE_DUPLICATE:
        note = (
            f" {repeat_advice(task.id)}"
            if is_a_tool
            else " If it is meant to happen again, send a new Idempotency-Key header."
        )
    return Refusal(code, detail + note, task_id=task.id)


def paused(write_id: str, run_task_id: str | None, journal: bytes = b"") -> Paused:
    detail = (
        "This flow is paused: one of its calls has NOT been sent, and waits for an operator's approval. Do not report "
        "it as done. The flow goes on by itself once that is decided; the same call, made later, fetches the outcome."
    )
    return Paused(detail, write_id, run_task_id, journal)


def key_reused(task: Task) -> Refusal:
    detail = "This Idempotency-Key was used for a different request. Give each write a key of its own."
    return Refusal(Code.KEY_REUSED, detail, task_id=task.id)


def summary(task: Task) -> Result:
    """Stands in for a response that Pillion does not have: an operator resolved the task, or it was too large."""
    status = task.status if task.status and task.status >= 400 else 200
    return HttpResponse.of_json({"task_id": task.id, "state": task.state}, status)


def receipt(task: Task) -> Result:
    reply = Receipt.of_json({"task_id": task.id, "state": task.state}, 202)
    reply.headers.extend({"location": f"/tasks/{task.id}", "preference-applied": "respond-async"})
    return reply
