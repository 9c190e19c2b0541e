"""Refuses a call once its agent has spent the capability's rate, or its own. Nothing queues."""

import time

from pillion.call import Answer, InternalCaller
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
        if (
            not isinstance(call.caller, InternalCaller) or not call.caller.task_id
        ):  # a task was counted when it was taken
            agent, capability, rates = call.agent, call.capability, self._lasting.rates
            own = agent.limit if capability.limit else None  # looked at first, so its refusal costs the other nothing
            if own and (await rates.window(agent.name, *own.window))[1] >= own.window[0]:
                raise await self._refusal(agent.name, own, f"{agent.name} may make")
            if limit := capability.limit:
                key = f"{agent.name}/{capability.name}"
                if not await rates.spend(key, *limit.window):
                    raise await self._refusal(key, limit, f"{capability.name} allows")
            if agent.limit and not await rates.spend(agent.name, *agent.limit.window):
                raise await self._refusal(agent.name, agent.limit, f"{agent.name} may make")
            if rates.has_fallen_back:
                call.trail.notes["limits"] = "local"
        return await self._next(call)

    async def _refusal(self, key: str, limit: Limit, lead: str) -> Refusal:
        oldest, _ = await self._lasting.rates.window(key, *limit.window)
        wait = max(oldest + limit.window[1] - time.time(), 0.001)
        where = " (counted locally: the shared store is down)" if self._lasting.rates.has_fallen_back else ""
        return Refusal(
            Code.RATE_LIMITED, f"{lead} {limit}{where}. Wait {wait:.1f} s, then try again.", retry_after=wait
        )
