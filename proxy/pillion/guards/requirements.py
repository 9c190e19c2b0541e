"""Refuses a call whose facts are missing, and refuses or holds one that fails a requirement."""

from contextlib import suppress

from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Allow, Hold, HoldReason, Refuse, Verdict
from pillion.guards.expressions import scope_of
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.conditions import Undecidable
from pillion.policy.context import Requirement
from pillion.policy.policy import Policy


class FactsGuard(Guard):
    name = "facts"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.facts)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        if fault := call.context.fault:
            return Refuse(fault, spares_repeats=True)
        return Allow(call, f"has {', '.join(call.context.facts)}")


class RequirementGuard(Guard):
    name = "requirements"
    checks_facts = False  # they say what an agent may read; a rule may need a record in order to refuse it
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.require)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        failed = [each for each in call.capability.require if not self._is_met(each, call)]
        for each in failed:
            if each.otherwise == "refuse" or call.operation.is_long_lived:  # a connection cannot wait as a task
                refusal = Refusal(Code.POLICY_REFUSED, each.message)
                return Refuse(refusal, note=f"refuses: {each.that}", spares_repeats=each.that.reads_context)
        return Hold(tuple(HoldReason(each.message, each.id) for each in failed)) if failed else Allow(call)

    def _is_met(self, requirement: Requirement, call: Permitted) -> bool:
        with suppress(Undecidable):
            return requirement.that.holds(*scope_of(requirement.that, call, self._context.key))
        return False
