"""Leaves out of a server's lists whatever the agent may not use."""

from dataclasses import dataclass

from pillion.core.result import Result
from pillion.core.target import UrlTarget
from pillion.guards.permitted import Permitted
from pillion.guards.visibility import AgentVisibility
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.pins import PinCheck
from pillion.stages.stage import Journey, Stage


@dataclass
class ListFilter(Stage):
    pins: PinCheck

    name = "list filter"
    journeys = ~Journey(0)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.has_listings

    async def __call__(self, call: Permitted) -> Result:
        target = call.operation.target
        assert isinstance(target, UrlTarget)
        visibility = AgentVisibility(self.context.policy, call.agent, target.url, self.pins.fits)
        return (await self.onward(call)).limited_to(visibility, call.operation)
