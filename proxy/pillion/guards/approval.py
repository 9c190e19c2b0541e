"""Holds a write for an operator."""

from pillion.core.operation import Effect
from pillion.core.verdict import Allow, Hold, HoldReason, Refuse, Verdict
from pillion.guards.expressions import evaluate
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.flows import Question
from pillion.policy.policy import Policy


class ApprovalGuard(Guard):
    name = "approval"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        approval = capability.approval
        return bool(approval and (approval.always or approval.when) and capability.may_write)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        if call.effect is Effect.READ or not (approval := call.capability.approval):
            return Allow(call)
        if isinstance(call.capability, Question):
            return Hold((HoldReason("A flow asks this question. The operator's note is the answer."),))
        if not approval.when:
            return Hold((HoldReason("Every write of this kind needs approval."),))
        if isinstance(is_met := evaluate(approval.when, call, self._context.key), Refuse):
            return is_met
        return Hold((HoldReason("It meets the rule's condition for approval."),)) if is_met else Allow(call)
