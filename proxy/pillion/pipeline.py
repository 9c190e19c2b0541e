"""The path of every call, whichever door it came through.

audit → identity → allowlist → the capability's chain of `GUARDS` → the hub
"""

from collections.abc import Callable
from dataclasses import replace

from pillion.audit.recorder import Recorder
from pillion.call import Answer, Call
from pillion.guards.allowlist import permit
from pillion.guards.approval import ApprovalGuard
from pillion.guards.audit import Audited
from pillion.guards.buffering import Buffering
from pillion.guards.credentials import UpstreamCredentials
from pillion.guards.guard import Guard, Handler, Permitted, Setting
from pillion.guards.identity import Identities
from pillion.guards.limits import Limits
from pillion.guards.loops import LoopGuard
from pillion.guards.masking import AnswerMask, RequestMask
from pillion.guards.sql import SqlGuard
from pillion.guards.stateful import Lasting, Services, StatefulGuard
from pillion.guards.writes import Writes
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.secrets import Secrets
from pillion.wire.headers import bearer_token, edited

# Outermost first. What stands after `Writes` happens once for each real send; what stands before it also sees replays.
GUARDS: tuple[type[Guard], ...] = (
    Limits,
    Buffering,
    SqlGuard,
    ApprovalGuard,
    RequestMask,
    AnswerMask,
    LoopGuard,
    Writes,
    UpstreamCredentials,
)


def build_chain(setting: Setting, make: Callable[[type[Guard], Handler], Handler], last: Handler) -> Handler:
    for guard in reversed(GUARDS):
        if guard.applies(setting.capability, setting.policy):
            last = make(guard, last)
    return last


class Pipeline:
    """Serves calls under one version of the rules and secrets. A reload builds another."""

    def __init__(self, policy: Policy, secrets: Secrets, lasting: Lasting) -> None:
        self.policy = policy
        self.identities = Identities(policy, secrets)
        self.services = Services(lasting, Recorder(lasting.audit, policy), secrets)
        self.handle = Audited(self.services, policy.config.max_pending_requests, self._judge)
        self._chains = {name: self._chain(capability) for name, capability in policy.capabilities.items()}

    async def _judge(self, call: Call) -> Answer:
        agent = self.identities.agent(call.caller)
        call.trail.agent = agent.name
        if call.fault:
            raise call.fault
        permitted = permit(self.policy, self._without_own_token(call), agent)
        chain = self._chains.get(permitted.capability.name) or self._chain(permitted.capability)
        return await chain(permitted)

    def _without_own_token(self, call: Call) -> Call:
        tokens = map(bearer_token, call.headers.getall("authorization", ()))
        if any(token and self.identities.holder_of(token) for token in tokens):
            return replace(call, headers=edited(call.headers, drop=["authorization"]))
        return call

    def _chain(self, capability: Capability) -> Handler:
        lasting = self.services.lasting
        setting = Setting(capability, self.policy, lasting.ledger.key)

        def make(guard: type[Guard], onward: Handler) -> Handler:
            return guard(setting, onward, self.services) if issubclass(guard, StatefulGuard) else guard(setting, onward)

        async def send(call: Permitted) -> Answer:
            return await lasting.hub.send(call, capability, call.effect)

        return build_chain(setting, make, send)
