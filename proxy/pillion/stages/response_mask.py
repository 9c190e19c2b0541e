"""Hides a rule's kinds, patterns and fields in a result. What it cannot read, it refuses."""

from collections.abc import Awaitable
from functools import cached_property

from pillion.core.result import Result, ResultMask, retry_advice
from pillion.guards.masking import Maskers
from pillion.guards.permitted import Permitted
from pillion.masking.masker import Masker
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Handler, Journey, Stage
from pillion.wire.values import replace


class ResponseMask(Stage):
    name = "response mask"
    journeys = ~Journey.FACT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return any(mask.masks_responses for mask in capability.masks)

    @cached_property
    def _maskers(self) -> Maskers:
        return Maskers(self.context, for_responses=True)

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        masker = self._maskers.of(call)
        return with_masked_result(masker, call, self.onward, self.max_body) if masker else self.onward(call)


async def with_masked_result(masker: Masker, call: Permitted, onward: Handler, max_body: int) -> Result:
    operation = call.operation.for_result_mask(masker)
    result = await onward(call if operation is call.operation else replace(call, operation=operation))
    return await result.masked(ResultMask(masker, max_body, operation, retry_advice(call.effect, result.status)))
