"""Remembers which calls failed lately, for the loop guard."""

import time
from collections import OrderedDict
from typing import NamedTuple

from pillion.policy.capability import Loop

MAX_CALLS = 4096


class _Streak(NamedTuple):
    failed_at: list[float]
    paused_until: float
    forget_at: float


class Streaks:
    def __init__(self) -> None:
        self._by_call: OrderedDict[str, _Streak] = OrderedDict()

    def any(self) -> bool:
        while self._by_call and next(iter(self._by_call.values())).forget_at < time.monotonic():
            self._by_call.popitem(last=False)
        return bool(self._by_call)

    def pause_left(self, call: str) -> float:
        streak = self._by_call.get(call)
        return max(streak.paused_until - time.monotonic(), 0) if streak else 0

    def failed(self, call: str, rule: Loop) -> None:
        now, earlier = time.monotonic(), self._by_call.pop(call, None)
        failed_at = [*(moment for moment in (earlier.failed_at if earlier else ()) if now - moment <= rule.within), now]
        paused_until = now + rule.pause if len(failed_at) >= rule.failures else 0
        self._by_call[call] = _Streak(failed_at, paused_until, max(paused_until, now + rule.within))
        if len(self._by_call) > MAX_CALLS:
            self._by_call.popitem(last=False)

    def succeeded(self, call: str) -> None:
        self._by_call.pop(call, None)
