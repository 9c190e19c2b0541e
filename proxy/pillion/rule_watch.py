"""Ends a long-lived call once the rule that let it in has changed, or its credential no longer holds."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pillion.alerts.degradations import Degradations
from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.allowlist import permit
from pillion.guards.permitted import Permitted
from pillion.identity.identities import Identities
from pillion.policy.alerts import Level
from pillion.policy.policy import Policy
from pillion.stages.stage import Handler
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

LOOK_EVERY = 0.5


@dataclass
class RuleWatch:
    call: Call
    permitted: Permitted
    policy: Policy
    rules_in_force: Callable[[], tuple[Policy, Identities]]
    degradations: Degradations

    async def around(self, send: Handler) -> Result:
        """Sends the call, with both of its directions under watch."""
        result = await send(replace(self.permitted, operation=self.permitted.operation.with_inbound(self._checked)))
        return replace(result, body=result.body.through(self._checked)) if isinstance(result.body, Stream) else result

    def _check(self) -> None:
        policy, identities = self.rules_in_force()
        self.degradations.refuse_if(self.permitted.agent.name, Level.BLOCK)
        if policy is self.policy:
            identities.identify(self.call.caller)
        elif self._is_treated_alike(policy, identities):
            self.policy = policy
        else:
            raise Refusal(Code.NOT_ALLOWED, "The rule for this connection has changed. Connect again.")

    def _is_treated_alike(self, policy: Policy, identities: Identities) -> bool:
        with suppress(Refusal):
            now, then = permit(policy, self.call, *identities.identify(self.call.caller)), self.permitted
            if isinstance(now, Permitted):
                return now.agent.profile == then.agent.profile and now.capability.is_equivalent_to(then.capability)
        return False

    async def _checked(self, flow: Stream) -> Chunks:
        """Passes the flow on, and cuts it even while it is quiet."""
        while True:
            waiting = asyncio.ensure_future(anext(aiter(flow), None))
            try:
                while not waiting.done():
                    await asyncio.wait([waiting], timeout=LOOK_EVERY)
                    self._check()
            except Refusal as refusal:
                self.call.audit.notes["cut"] = refusal.code
                raise
            finally:
                if waiting.cancel():
                    await asyncio.gather(waiting, return_exceptions=True)
            if (chunk := waiting.result()) is None:
                return
            yield chunk
