"""Under a rule for git, lets through only reads, and pushes to the refs that the rule lists."""

from pillion.core.operation import Effect
from pillion.core.refusal import Code
from pillion.core.verdict import Allow, Refuse, Verdict, refuse
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.proxied import GitCapability


class GitGuard(Guard):
    name = "git"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return isinstance(capability, GitCapability)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        assert isinstance(call.capability, GitCapability)
        rule, updates = call.capability.git, call.operation.ref_updates
        if updates is None:
            return (
                Allow(call)
                if call.effect is Effect.READ
                else _refused("only fetches and pushes pass under a rule for git")
            )
        for ref, kind in updates:
            if all(each.values(ref) is None for each in rule.push):
                allowed = ", ".join("".join(each.pieces) for each in rule.push) or "no ref"
                return _refused(f"{ref} may not be pushed; this rule allows {allowed}")
            if kind == "delete" and not rule.delete:
                return _refused(f"{ref} may not be deleted")
            if kind == "force" and not rule.force:
                return _refused(f"the push to {ref} cannot be shown to be a fast-forward; put new commits on top of it")
        return Allow(call)


def _refused(why: str) -> Refuse:
    return refuse(Code.NOT_ALLOWED, f"Nothing was sent: {why}.")
