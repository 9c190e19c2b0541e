"""Decides which of the things that a server offers under one URL an agent is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pillion.core.refusal import Code
from pillion.core.target import UrlTarget
from pillion.core.verdict import Allow, Verdict
from pillion.core.visibility import Listing
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.wire.url import Url
from pillion.wire.values import replace


@dataclass(frozen=True)
class AgentVisibility:
    policy: Policy
    agent: Agent
    url: Url
    fits_pin: Callable[[Capability, str], bool] = lambda rule, pin: rule.pinned_as in (None, pin)

    def of(self, kind: str, name: object) -> Listing | None:
        subject = kind, str(name)
        if self.policy.matcher.denial("POST", self.url, subject):
            return None
        if not (rule := self.policy.capability_for(self.agent, UrlTarget("POST", self.url, subject=subject))):
            return None
        is_masked = bool(rule.mask_of(self.agent.roles) or rule.unmask)
        return Listing(partial(self.fits_pin, rule), is_masked, bool(rule.may_write and rule.retry))


class VisibilityGuard(Guard):
    name = "visibility"
    if_unreadable = Code.NOT_ALLOWED, "Nothing was sent"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.has_listings

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        policy, target = self._context.policy, call.operation.target
        assert isinstance(target, UrlTarget)
        call = replace(call, operation=call.operation.limited_to(AgentVisibility(policy, call.agent, target.url)))
        if target.subject:
            return Allow(call)
        shown = (
            each.name for each in policy.matcher.candidates(target.url) if each.has_listings and call.agent.holds(each)
        )
        return Allow(call, f"lists show only what these allow: {', '.join(shown)}")
