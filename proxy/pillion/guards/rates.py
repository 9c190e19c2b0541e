"""Moving windows of calls, in memory. The same as Redis keeps them, but for a fraction of what `limits` takes."""

import time
from collections import defaultdict, deque


class Rates:
    has_fallen_back = False

    def __init__(self) -> None:
        self._times: defaultdict[str, deque[float]] = defaultdict(deque)

    async def spend(self, key: str, calls: int, seconds: int) -> bool:
        if has_room := len(times := self._within(key, seconds)) < calls:
            times.append(time.time())
        return has_room

    async def window(self, key: str, calls: int, seconds: int) -> tuple[float, int]:
        """When the call was made that must age before another fits, and how many it holds."""
        times = self._within(key, seconds)
        return times[-min(calls, len(times))] if times else time.time(), len(times)

    def _within(self, key: str, seconds: int) -> deque[float]:
        times, since = self._times[key], time.time() - seconds
        while times and times[0] < since:
            times.popleft()
        return times
