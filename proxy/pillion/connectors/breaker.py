"""Stops calls to an upstream that keeps failing, and lets one through now and then to see if it is back."""

import time

from pillion.core.refusal import Code, Refusal
from pillion.policy.connectors import Breaker

UNHEALTHY_STATUSES = (502, 503, 504)


class Circuit:
    def __init__(self) -> None:
        self.failures = 0  # in a row
        self.failing_since = 0.0
        self._open_until = 0.0

    @property
    def is_open(self) -> bool:
        return bool(self._open_until)

    def admit(self, upstream: str, rule: Breaker | None) -> None:
        if not rule or not self._open_until:
            return
        if (wait := self._open_until - time.monotonic()) > 0:
            detail = (
                f"Nothing was sent: {upstream} has failed {self.failures} times in a row. Try again in {wait:.1f} s."
            )
            raise Refusal(Code.CIRCUIT_OPEN, detail, retry_after=wait)
        self._open_until = time.monotonic() + rule.pause  # this call is the probe, and the only one

    def note(self, rule: Breaker | None, *, failed: bool) -> None:
        self.failures = self.failures + 1 if failed else 0
        if self.failures == 1:
            self.failing_since = time.time()
        self._open_until = time.monotonic() + rule.pause if rule and self.failures >= rule.failures else 0
