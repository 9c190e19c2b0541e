"""Moving windows of calls, in memory."""

import time

from limits.storage import MemoryStorage


class Rates(MemoryStorage):
    """`limits` sweeps old entries in a new thread every 10 ms, which slows all calls. Here each sweeps its own."""

    STORAGE_SCHEME = []  # noqa: RUF012

    def _MemoryStorage__schedule_expiry(self) -> None:
        pass

    def spend(self, key: str, calls: int, seconds: int) -> bool:
        entries, now = self.events.get(key, []), time.time()
        while entries and entries[-1].expiry < now:
            entries.pop()
        return self.acquire_entry(key, calls, seconds)
