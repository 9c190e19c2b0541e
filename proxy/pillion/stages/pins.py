"""Refuses a tool whose description or schema is no longer the one that its rule pinned."""

import logging
import time
from dataclasses import dataclass

from pillion.connectors.hub import Hub
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.metrics import CallMetrics
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Journey, Stage

_TRUSTED_FOR = 1.0  # second

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PinCheck:
    metrics: CallMetrics

    def fits(self, capability: Capability, pin: str | None) -> bool:
        """Compares a tool's pin as it now is with its rule's, and reports a change."""
        if capability.pinned_as in (None, pin):
            return True
        logger.error("a pinned tool has changed, and is withheld", extra={"capability": capability.name, "pin": pin})
        self.metrics.withheld.labels(capability.name).inc()
        return False


@dataclass
class Pinning(Stage):
    hub: Hub
    pins: PinCheck
    _trusted_until: float = 0

    name = "pin"
    journeys = Journey.SENT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.pinned_as)

    async def __call__(self, call: Permitted) -> Result:
        if call.effect is Effect.WRITE or time.monotonic() > self._trusted_until:
            try:
                pin = await self.hub.current_pin(call, self.context.policy)
            except Refusal as refusal:
                raise Refusal(
                    refusal.code, "Nothing was sent: the tool's server did not list it.", retryable=True
                ) from None
            if not self.pins.fits(call.capability, pin):
                detail = "Nothing was sent: this tool is not as its rule pinned it, and is withheld for review."
                raise Refusal(Code.NOT_ALLOWED, detail)
            self._trusted_until = time.monotonic() + _TRUSTED_FOR
        return await self.onward(call)
