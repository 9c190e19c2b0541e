"""Turns an upstream's failure into a refusal that says whether the call may have taken effect."""

from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.wire.values import frozen


class Misconfigured(Refusal):
    """A fault that a person must fix, and that costs nothing to meet again. An open circuit would hide the fix."""

    def __init__(self, fault: str) -> None:
        super().__init__(Code.UPSTREAM_FAILED, f"Nothing was read: {fault}. Report it.", retryable=True)


@frozen
class Failures:
    upstream: str
    effect: Effect

    def unreachable(self, cause: str) -> Refusal:
        detail = f"{self.upstream} could not be reached: {cause}. Nothing was sent."
        return Refusal(Code.UPSTREAM_FAILED, detail, retryable=True)

    def slow_to_connect(self, seconds: float) -> Refusal:
        detail = f"{self.upstream} did not accept a connection within {seconds:g}s (timeout.connect). Nothing was sent."
        return Refusal(Code.UPSTREAM_TIMEOUT, detail, retryable=self.effect is Effect.READ)

    def silent(self, seconds: float, key: str = "timeout.read") -> Refusal:
        return self._after_sending(Code.UPSTREAM_TIMEOUT, f"sent nothing for {seconds:g}s ({key})")

    def broken(self, cause: str) -> Refusal:
        return self._after_sending(Code.UPSTREAM_FAILED, cause)

    def _after_sending(self, code: Code, what: str) -> Refusal:
        advice = (
            "" if self.effect is Effect.READ else " The write may have happened: check with a read, and do not retry."
        )
        return Refusal(code, f"{self.upstream} {what}.{advice}", retryable=self.effect is Effect.READ, sent=True)
