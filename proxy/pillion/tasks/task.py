"""A task is one write, from before it is sent until it is forgotten."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    UNKNOWN = "unknown"


class Reason(StrEnum):
    """How a task came to its state."""

    ANSWERED = "answered"  # by the upstream
    NO_ANSWER = "no_answer"  # it was sent, and then came a timeout, a broken connection or a crash
    NEVER_SENT = "never_sent"  # no connection
    REFUSED = "refused"  # by Pillion
    REJECTED = "rejected"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # by the agent
    RESOLVED = "resolved"


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    id: str
    agent: str
    capability: str
    method: str
    url: str  # masked
    target: str  # a digest of the host or connector
    fingerprint: str
    upstream_key: str  # sent as Idempotency-Key to an upstream that honours it
    state: State
    reason: Reason | None = None
    status: int | None = None
    attempts: int = 0
    given: bool = False  # whether the agent has been told how it ended
    approver_roles: str = ""  # separated by spaces
    decided_by: str | None = None  # the operator who approved, rejected or resolved it
    note: str | None = None  # masked
    created: float
    sent: float | None = None
    ended: float | None = None
    approve_by: float | None = None
    keep_until: float

    @property
    def awaits_approval(self) -> bool:
        return self.state is State.PENDING and not self.decided_by

    @property
    def gave_its_outcome(self) -> bool:
        """A 5xx, a timeout or a wait for approval tells the agent nothing final."""
        final = self.state not in (State.PENDING, State.RUNNING, State.UNKNOWN) and self.reason is not Reason.NEVER_SENT
        return final and self.given and (self.status or 0) < 500
