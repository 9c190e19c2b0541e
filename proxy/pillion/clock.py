"""The time by which things expire: the system's, except that a large jump is believed only once it has lasted.

A machine that is in the wrong year for a few seconds would otherwise expire every held write, forget what was sent,
and drop the whole audit log.
"""

import time

TOLERANCE = 300  # seconds; a smaller step is followed at once
PROBATION = 3600


class SteadyClock:
    def __init__(self, last_known: float | None = None) -> None:
        """Starts the clock.

        With `last_known`, the time since then counts as a jump, since the clock may be wrong from the start.
        """
        self._offset = (time.time() if last_known is None else last_known) - time.monotonic()
        self._jumped_at: float | None = None

    def now(self) -> float:
        wall, elapsed = time.time(), time.monotonic()
        if abs(wall - elapsed - self._offset) > TOLERANCE:
            self._jumped_at = self._jumped_at or elapsed
            if elapsed - self._jumped_at < PROBATION:
                return elapsed + self._offset
        self._offset, self._jumped_at = wall - elapsed, None
        return wall


now = SteadyClock().now
