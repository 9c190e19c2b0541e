"""Moving windows of calls, in memory: what `limits` keeps in Redis, at a fraction of the cost of its own store."""

import time
from collections import defaultdict, deque

_FEW = 1024  # a limit for each end user makes any number of windows


class Rates:
    has_fallen_back = False

    def __init__(self) -> None:
        self._times: defaultdict[str, deque[float]] = defaultdict(deque)
        self._longest, self._prune_at = 0, _FEW

    async def spend(self, key: str, calls: int, seconds: int) -> bool:
        if has_room := len(times := self._within(key, seconds)) < calls:
            times.append(time.monotonic())
        return has_room

    async def window(self, key: str, calls: int, seconds: int) -> tuple[float, int]:
        """Returns when the call was made that must expire before another fits, and how many calls the window holds."""
        times = self._within(key, seconds)
        age = time.monotonic() - times[-min(calls, len(times))] if times else 0
        return time.time() - age, len(times)

    def _within(self, key: str, seconds: int) -> deque[float]:
        self._longest = max(self._longest, seconds)
        if len(self._times) > self._prune_at:
            self._drop_idle_windows()
        times, since = self._times[key], time.monotonic() - seconds
        while times and times[0] < since:
            times.popleft()
        return times

    def _drop_idle_windows(self) -> None:
        since = time.monotonic() - self._longest
        self._times = defaultdict(deque, {key: each for key, each in self._times.items() if each and each[-1] >= since})
        self._prune_at = 2 * len(self._times) + _FEW
