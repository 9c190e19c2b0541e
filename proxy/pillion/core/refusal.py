"""Why a call did not go through, in words that a model can act on."""

from enum import StrEnum


class Code(StrEnum):
    """Each code with its HTTP status, and whether trying again can help unless the refusal says otherwise."""

    status: int
    retryable: bool

    def __new__(cls, name: str, status: int = 403, retryable: bool = False) -> "Code":
        code = str.__new__(cls, name)
        code._value_, code.status, code.retryable = name, status, retryable
        return code

    BAD_REQUEST = "bad_request", 400
    UNKNOWN_AGENT = "unknown_agent", 407
    NOT_ALLOWED = "not_allowed", 403
    BAD_ARGUMENTS = "bad_arguments", 403
    POLICY_REFUSED = "policy_refused", 403
    SQL_REFUSED = "sql_refused", 403
    DATA_BLOCKED = "data_blocked", 403
    OVER_BUDGET = "over_budget", 403
    NOT_NEEDED = "not_needed", 403
    AGENT_DEGRADED = "agent_degraded", 403
    APPROVAL_REJECTED = "approval_rejected", 403
    APPROVAL_PENDING = "approval_pending", 428
    OUTCOME_UNKNOWN = "outcome_unknown", 409
    POSSIBLE_DUPLICATE = "possible_duplicate", 409
    RETRY_EXHAUSTED = "retry_exhausted", 409
    TOO_LARGE = "too_large", 413
    KEY_REUSED = "key_reused", 422
    RATE_LIMITED = "rate_limited", 429, True
    LOOP_DETECTED = "loop_detected", 429
    INTERNAL_ERROR = "internal_error", 500
    UPSTREAM_FAILED = "upstream_failed", 502
    UNMASKABLE = "unmaskable", 502
    OVERLOADED = "overloaded", 503, True
    CIRCUIT_OPEN = "circuit_open", 503, True
    FACT_UNAVAILABLE = "fact_unavailable", 503, True
    STORE_UNAVAILABLE = "store_unavailable", 503, True
    UPSTREAM_TIMEOUT = "upstream_timeout", 504


class Refusal(Exception):
    """Says why a call did not go through. A listener writes it in the agent's protocol."""

    is_tool_error = False  # the upstream turned the call down
    wrote_nothing = False  # a flow that might have written has ended without doing so
    is_stored = False  # it comes from the ledger, and this call sent nothing

    def __init__(
        self,
        code: Code,
        detail: str,
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        task_id: str | None = None,
        sent: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.retryable = code.retryable if retryable is None else retryable
        self.retry_after = retry_after
        self.task_id = task_id
        self.sent = sent  # whether the call may have reached its upstream
        self.status = status or code.status

    @property
    def blames_upstream(self) -> bool:
        return self.code in (Code.UPSTREAM_FAILED, Code.UPSTREAM_TIMEOUT)


def unsent_for_want_of_a_store() -> Refusal:
    """Makes the refusal for a step that was about to send. After a bare `StoreError`, a write counts as sent."""
    detail = "Nothing was sent: Pillion cannot keep its records. Make the same call again later."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5)


class Paused(Refusal):
    """A flow has come to a held write, whose task this names. With its journal it can go on from there."""

    def __init__(self, detail: str, task_id: str, run_task_id: str | None, journal: bytes = b"") -> None:
        super().__init__(Code.APPROVAL_PENDING, detail, task_id=task_id)
        self.run_task_id, self.journal = run_task_id, journal
