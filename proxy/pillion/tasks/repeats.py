"""Decides what a repeated write gets. The first row that fits decides; docs/writes.md has the table."""

from enum import Enum, auto

from pillion.policy.capability import Retry
from pillion.tasks.task import Reason, State, Task

_IDEMPOTENT_METHODS = ("PUT", "DELETE")


class Repeat(Enum):
    NEW = auto()
    PENDING = auto()
    WAIT = auto()
    UNKNOWN = auto()
    SEND_AGAIN = auto()
    EXHAUSTED = auto()
    REPLAY = auto()
    REJECTED = auto()
    POSSIBLE_DUPLICATE = auto()


def may_be_a_retry_of(other: Task, holder: str, retry: Retry | None, now: float) -> bool:
    """Whether a write could be `other` once more with a refreshed credential. If not, it is another user's own."""
    if holder and other.credential_holder and holder != other.credential_holder:
        return False
    if not other.has_ended:
        return True
    if retry is None or other.method in _IDEMPOTENT_METHODS:
        return False
    is_known_retry = bool(holder and other.credential_holder) and now - (other.ended or now) <= retry.window
    return other.state is State.UNKNOWN or (other.state is State.SUCCEEDED and (is_known_retry or not other.given))


def decide(earlier: Task, retry: Retry | None, *, same_key: bool, wrote_since: bool, now: float) -> Repeat:
    if earlier.awaits_approval:
        return Repeat.PENDING
    if not earlier.has_ended:
        return Repeat.WAIT
    succeeded = earlier.state is State.SUCCEEDED
    was_refused_after_a_pause = earlier.reason is Reason.REFUSED and bool(earlier.waits_for)
    undelivered = (succeeded or earlier.reason is Reason.ANSWERED or was_refused_after_a_pause) and not earlier.given
    if retry is None:  # a held write still has to hand over its outcome, once
        if earlier.reason is Reason.REJECTED and not earlier.given:
            return Repeat.REJECTED
        if earlier.reason is Reason.NO_ANSWER and not earlier.given:
            return Repeat.UNKNOWN
        return Repeat.REPLAY if undelivered else Repeat.NEW

    recent = now - (earlier.ended or now) <= retry.window
    if earlier.state is State.UNKNOWN and not (retry.idempotent or earlier.method in _IDEMPOTENT_METHODS):
        return Repeat.UNKNOWN
    if earlier.state is State.UNKNOWN or earlier.reason is Reason.NEVER_SENT:
        if earlier.attempts <= retry.allow_retry:
            return Repeat.SEND_AGAIN
        return Repeat.EXHAUSTED if recent else Repeat.NEW
    if undelivered or (succeeded and same_key):
        return Repeat.REPLAY
    if earlier.reason is Reason.REJECTED and (recent or not earlier.given):
        return Repeat.REJECTED
    if not succeeded or not recent or earlier.is_read or earlier.method in _IDEMPOTENT_METHODS:
        return Repeat.NEW
    return Repeat.POSSIBLE_DUPLICATE if wrote_since else Repeat.REPLAY
