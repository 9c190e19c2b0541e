"""What each agent's user last asked for, as far as its calls to models show. It is kept in memory only."""

import time

from pillion.core.caller import Principal
from pillion.guards.permitted import Permitted

MAX_CHARACTERS = 8192
_KEPT_FOR = 3600
_MAX_CALLERS = 1024


class UserRequests:
    def __init__(self) -> None:
        self._by_caller: dict[object, tuple[float, str]] = {}

    def note(self, principal: Principal, request: str) -> None:
        self._by_caller.pop(caller := (principal.key, principal.conversation), None)
        self._by_caller[caller] = time.monotonic() + _KEPT_FOR, request[: MAX_CHARACTERS + 1]
        if len(self._by_caller) > _MAX_CALLERS:
            del self._by_caller[next(iter(self._by_caller))]

    def behind(self, call: Permitted) -> str:
        """Returns the request that a call carries, or else the last one that its agent put to a model."""
        until, last = self._by_caller.get((call.principal.key, call.principal.conversation), (0, ""))
        return call.options.user_request or (last if until > time.monotonic() else "")
