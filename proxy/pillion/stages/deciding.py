"""Runs a capability's guards, and acts on their decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pillion.core.offload import offload_if_large
from pillion.core.result import Result
from pillion.guards.guard import Guard, decide
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.sql.workers import off_the_loop
from pillion.stages.stage import WOULD_REFUSE, Journey, Stage


@dataclass
class Deciding(Stage):
    guards: Sequence[Guard]

    name = "guards"
    journeys = Journey.SENT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Result:
        rule, work = call.capability, partial(decide, self.guards, call, is_monitored=call.is_monitored)
        if rule.sql and any(guard.must_parse_sql(call) for guard in self.guards):
            decision = await off_the_loop(work)
        else:
            decision = await offload_if_large(call.operation.weight * (16 if rule.graphql else 1), work)
        if decision.overlooked:
            call.audit.notes.setdefault(WOULD_REFUSE, decision.overlooked.value)
        if decision.refusal:
            raise decision.refusal
        return await self.onward(decision.call)
