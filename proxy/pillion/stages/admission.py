"""Bounds the calls in flight, and keeps a few places for the agents that are not the cause."""

from collections import defaultdict

from pillion.core.refusal import Code, Refusal

_RESERVED_FOR_EACH, _RESERVED_FOR_ALL = 32, 4  # as fractions of the bound


class InFlight:
    def __init__(self) -> None:
        self._total = 0
        self._by_agent = defaultdict[str, set[str]](set)

    def admit(self, agent: str, call_id: str, most: int) -> None:
        own = self._by_agent[agent]
        if call_id in own:
            return
        if self._total >= most:
            is_modest = len(own) < max(most // _RESERVED_FOR_EACH, 1)
            if not is_modest or self._total >= most + max(most // _RESERVED_FOR_ALL, 1):
                detail = f"{most} calls are already in flight (max_pending_requests). Try again shortly."
                raise Refusal(Code.OVERLOADED, detail, retry_after=1)
        own.add(call_id)
        self._total += 1

    def leave(self, agent: str | None, call_id: str) -> None:
        if call_id in (own := self._by_agent.get(agent or "", set())):
            own.remove(call_id)
            self._total -= 1
