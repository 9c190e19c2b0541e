"""Moving windows of calls, in memory."""

import time

from limits.storage import MemoryStorage


class _Windows(MemoryStorage):
    """`limits` sweeps old entries in a new thread every 10 ms, which slows all calls. Here each sweeps its own."""

    STORAGE_SCHEME = []  # noqa: RUF012

    def _MemoryStorage__schedule_expiry(self) -> None:
        pass


class Rates:
    has_fallen_back = False

    def __init__(self) -> None:
        self._windows = _Windows()

    async def spend(self, key: str, calls: int, seconds: int) -> bool:
        entries, now = self._windows.events.get(key, []), time.time()
        while entries and entries[-1].expiry < now:
            entries.pop()
        return self._windows.acquire_entry(key, calls, seconds)

    async def window(self, key: str, calls: int, seconds: int) -> tuple[float, int]:
        """When its oldest call was made, and how many it holds."""
        return self._windows.get_moving_window(key, calls, seconds)
