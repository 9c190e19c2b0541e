"""Moving windows of calls, in memory: what `limits` keeps in Redis, at a fraction of the cost of its own store."""

import time
from collections import defaultdict, deque


class Rates:
    has_fallen_back = False

    def __init__(self) -> None:
        self._times: defaultdict[str, deque[float]] = defaultdict(deque)

    async def spend(self, key: str, calls: int, seconds: int) -> bool:
        if has_room := len(times := self._within(key, seconds)) < calls:
            times.append(time.monotonic())
        return has_room

    async def window(self, key: str, calls: int, seconds: int) -> tuple[float, int]:
        """Counts a call in a sliding window.

        When, by the wall clock, the call was made that must age before another fits; and how many it holds.
        """
        times = self._within(key, seconds)
        age = time.monotonic() - times[-min(calls, len(times))] if times else 0
        return time.time() - age, len(times)

    def _within(self, key: str, seconds: int) -> deque[float]:
        times, since = self._times[key], time.monotonic() - seconds
        while times and times[0] < since:
            times.popleft()
        return times
