"""Refuses a request whose body asks the upstream to take it for another method."""

from pillion.core.refusal import Code
from pillion.core.verdict import Allow, Verdict
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.match import SAFE_METHODS
from pillion.policy.policy import Policy
from pillion.wire.values import replace


class OverrideGuard(Guard):
    name = "overrides"
    if_unreadable = Code.BAD_REQUEST, "Nothing was sent"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return not capability.is_served and not set(capability.methods or ["POST"]) <= SAFE_METHODS

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        return Allow(replace(call, operation=call.operation.refuse_overrides_in_body(self._max_body)))
