"""Refuses a call that does not meet its rule's `when`."""

from pillion.core.verdict import Allow, Refuse, Verdict
from pillion.guards.expressions import evaluate, unmet
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy


class ConditionGuard(Guard):
    name = "when"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.when)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        condition = call.capability.when
        assert condition
        if isinstance(is_met := evaluate(condition, call, self._context.key), Refuse):
            return is_met
        return (
            Allow(call)
            if is_met
            else unmet(condition, f"The rule for {call.capability.name} does not allow this call.")
        )
