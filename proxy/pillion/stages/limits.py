"""Refuses a call once its agent has spent the capability's rate, or its own. Nothing queues."""

import time
from dataclasses import dataclass

from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.arguments import Window
from pillion.policy.capability import Capability, Limit
from pillion.policy.policy import Policy
from pillion.stages.rates import Rates
from pillion.stages.stage import Journey, Stage, enforce
from pillion.tasks.task import subject_digest


def user_part(call: Permitted, limit: Limit | Window | None) -> str:
    """Returns what sets one end user's count apart. Calls without a user share one count."""
    return f"/user:{subject_digest(call.principal.user_id)[:32]}" if limit and limit.per_user else ""


@dataclass
class RateLimits(Stage):
    rates: Rates

    name = "limits"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.limit) or any(agent.limit for agent in policy.agents.values())

    async def __call__(self, call: Permitted) -> Result:
        agent, capability, rates = call.agent, call.capability, self.rates
        own = agent.limit if capability.limit else None  # looked at first, so its refusal costs the other nothing
        key = f"{agent.name}/{capability.name}{user_part(call, capability.limit)}"
        agents_key = agent.name + user_part(call, agent.limit)
        if own and (await rates.window(agents_key, *own.window))[1] >= own.window[0]:
            await self._enforce_the_agents(call, agents_key, own)
        elif capability.limit and not await rates.spend(key, *capability.limit.window):
            enforce(call, await self._refusal(key, capability.limit, f"{capability.name} allows"))
        elif agent.limit and not await rates.spend(agents_key, *agent.limit.window):
            await self._enforce_the_agents(call, agents_key, agent.limit)
        if rates.has_fallen_back:
            call.audit.notes["limits"] = "local"
        return await self.onward(call)

    async def _enforce_the_agents(self, call: Permitted, key: str, limit: Limit) -> None:
        if not call.is_monitored:
            call.audit.rule = str(call.agent.place)
        enforce(call, await self._refusal(key, limit, f"{call.agent.name} may make"))

    async def _refusal(self, key: str, limit: Limit, lead: str) -> Refusal:
        oldest, _ = await self.rates.window(key, *limit.window)
        wait = max(oldest + limit.window[1] - time.time(), 0.001)
        where = " (counted locally: the shared store is down)" if self.rates.has_fallen_back else ""
        return Refusal(
            Code.RATE_LIMITED,
            f"{lead} {limit}{' for each user' * limit.per_user}{where}. Wait {wait:.1f} s, then try again.",
            retry_after=wait,
        )
