"""A task is one write or one async call, from before it is sent until it is forgotten."""

import hashlib
from dataclasses import KW_ONLY
from enum import StrEnum

from pillion.wire.values import frozen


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


@frozen
class Task:
    _: KW_ONLY
    id: str
    agent: str
    subject: str = ""  # a digest of its owner within the agent: a JWT's subject, and the end user
    conversation: str | None = None  # as audit has it, like `end_user`
    end_user: str | None = None
    capability: str
    method: str
    url: str  # masked
    target: str  # a digest of the host or connector
    fingerprint: str
    credential: str | None = None  # a digest of its upstream credentials; None if format 1 stored it
    credential_holder: str = ""
    upstream_key: str  # sent as Idempotency-Key to an upstream that honours it
    state: State
    reason: Reason | None = None
    status: int | None = None
    error: str | None = None  # the refusal that ended it, masked, as JSON
    is_read: bool = False
    attempts: int = 0
    given: bool = False  # whether the agent has been told how it ended
    approver_roles: str = ""  # separated by spaces
    approvers: str = ""  # likewise
    decided_by: str | None = None  # the last operator to approve, reject or resolve it
    note: str | None = None  # masked; after a rejection, the agent is told it
    summary: str | None = None  # a packed `TaskSummary`, once a person has to look at the task
    created: float
    sent: float | None = None
    ended: float | None = None
    approve_by: float | None = None  # set until it has the approvals that it needs
    waits_for: str | None = None  # of a paused flow: the task of its held write
    lease_until: float | None = None  # in a fleet, renewed while its sidecar lives
    callback_at: float | None = None
    callbacks: int = 0  # how many have been tried
    keep_until: float

    @property
    def awaits_approval(self) -> bool:
        return self.state is State.PENDING and self.approve_by is not None

    @property
    def has_ended(self) -> bool:
        return self.state not in (State.PENDING, State.RUNNING)

    @property
    def outcome_was_delivered(self) -> bool:
        """A 5xx, a timeout or a wait for approval tells the agent nothing final."""
        final = self.has_ended and self.state is not State.UNKNOWN and self.reason is not Reason.NEVER_SENT
        return final and self.given and (self.status or 0) < 500


def subject_digest(subject: str) -> str:
    return subject and hashlib.sha256(subject.encode(errors="replace")).hexdigest()
