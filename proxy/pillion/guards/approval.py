"""Marks a write that an operator must agree to. The ledger holds it."""

from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.guards.arguments import holds
from pillion.guards.guard import Guard, Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal


class ApprovalGuard(Guard):
    name = "approval"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.approval and capability.may_write)

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        approval = call.capability.approval
        if call.effect is Effect.WRITE and approval and (not approval.when or holds(approval.when, call)):
            if call.is_monitored:
                raise Refusal(Code.APPROVAL_PENDING, "It would be held.")
            call = replace(call, approval=approval)
        return await self._next(call)
