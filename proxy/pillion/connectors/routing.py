"""Shares a capability's calls among its connectors, and moves a call on only where that cannot do it twice."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping

from pillion.connectors.breaker import UNHEALTHY_STATUSES
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.served import ServedCapability
from pillion.wire.stream import discard


class Router:
    def __init__(self) -> None:
        self._credits: defaultdict[str, Counter[str]] = defaultdict(Counter)

    async def send(self, rule: ServedCapability, is_write: bool, attempt: Callable[[str], Awaitable[Result]]) -> Result:

        *earlier, last = self._in_turn(rule.full_name, rule.connector.weights)[
            : 1 if rule.fallback == "reject" else None
        ]
        for name in earlier:
            try:
                response = await attempt(name)
            except Refusal as refusal:
                is_unhealthy = refusal.blames_upstream or refusal.code in (Code.CIRCUIT_OPEN, Code.OVERLOADED)
                if not is_unhealthy or (is_write and refusal.sent):
                    raise
            else:
                if is_write or response.status not in UNHEALTHY_STATUSES:
                    return response
                await discard(response.body)
        return await attempt(last)

    def _in_turn(self, capability: str, weights: Mapping[str, int]) -> list[str]:
        """Picks the next target.

        Smooth weighted round robin, as in nginx: of every 100 calls, weights of 10 and 90 get exactly that.
        """
        if len(weights) == 1:
            return list(weights)
        credits = self._credits[capability]
        credits.update(weights)
        chosen = max(filter(weights.get, weights), key=credits.__getitem__)
        credits[chosen] -= sum(weights.values())
        return sorted(weights, key=lambda name: (name != chosen, -weights[name]))
