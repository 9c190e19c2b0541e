"""What each agent's user last asked for, as far as its calls to models show. It is kept in memory only."""

import time
from urllib.parse import unquote

from pillion.call import Call

HEADER = "pillion-user-request"
MAX_CHARACTERS = 8192
_KEPT_FOR = 3600
_MAX_CALLERS = 1024


class UserRequests:
    def __init__(self) -> None:
        self._by_caller: dict[tuple[str | None, str], tuple[float, str]] = {}

    def note(self, call: Call, request: str) -> None:
        self._by_caller.pop(caller := (call.trail.agent, call.trail.subject), None)
        self._by_caller[caller] = time.monotonic() + _KEPT_FOR, request[: MAX_CHARACTERS + 1]
        if len(self._by_caller) > _MAX_CALLERS:
            del self._by_caller[next(iter(self._by_caller))]

    def behind(self, call: Call) -> str:
        """Many clients send only ASCII in a header, so it may be percent-encoded."""
        until, last = self._by_caller.get((call.trail.agent, call.trail.subject), (0, ""))
        return unquote(call.asked(HEADER) or "").strip() or (last if until > time.monotonic() else "")
