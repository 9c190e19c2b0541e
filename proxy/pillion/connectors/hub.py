"""Holds every connection to the outside, and sends a call that has passed its guards."""

import ssl

from pillion.call import Answer, Call, Effect
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.tunnel import pass_through
from pillion.policy.capability import Capability
from pillion.policy.config import Listen


class Hub:
    def __init__(self, trust: ssl.SSLContext, own: tuple[Listen, ...]) -> None:
        self._own = own
        self._forwarder = Forwarder(trust, own)

    async def send(self, call: Call, capability: Capability, effect: Effect, max_body: int) -> Answer:
        if call.method == "CONNECT":
            return await pass_through(call, capability.match.reach, capability.timeout, self._own)
        if call.messages:
            return await self._forwarder.upgrade(
                call, call.messages, capability.match.reach, capability.timeout, max_body
            )
        return await self._forwarder.send(call, effect, capability.match.reach, capability.timeout)

    async def close(self) -> None:
        await self._forwarder.close()
