"""Refuses a call once its agent has spent the capability's rate, or its own. Nothing queues."""

import time

from pillion.call import Answer, Vouched
from pillion.guards.guard import Permitted
from pillion.guards.stateful import StatefulGuard
from pillion.policy.capability import Capability, Limit
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal


class Limits(StatefulGuard):
    name = "limits"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.limit) or any(agent.limit for agent in policy.agents.values())

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        if not isinstance(call.caller, Vouched):  # an approved write was counted when it was held
            agent, capability = call.agent, call.capability
            if agent.limit and self._spent(
                agent.name, agent.limit
            ):  # so that this refusal costs the capability nothing
                raise self._refusal(agent.name, agent.limit, f"{agent.name} may make")
            if capability.limit:
                self._spend(f"{agent.name}/{capability.name}", capability.limit, f"{capability.name} allows")
            if agent.limit:
                self._spend(agent.name, agent.limit, f"{agent.name} may make")
        return await self._next(call)

    def _spent(self, key: str, limit: Limit) -> bool:
        return self._lasting.rates.get_moving_window(key, *limit.window)[1] >= limit.window[0]

    def _spend(self, key: str, limit: Limit, lead: str) -> None:
        if not self._lasting.rates.spend(key, *limit.window):
            raise self._refusal(key, limit, lead)

    def _refusal(self, key: str, limit: Limit, lead: str) -> Refusal:
        oldest, _ = self._lasting.rates.get_moving_window(key, *limit.window)
        wait = max(oldest + limit.window[1] - time.time(), 0.001)
        return Refusal(Code.RATE_LIMITED, f"{lead} {limit}. Wait {wait:.1f} s, then try again.", retry_after=wait)
