"""Hides a rule's kinds, patterns and fields in a result. What it cannot read, it refuses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial

from pillion.core.result import Result, ResultMask, retry_advice
from pillion.guards.masking import Maskers
from pillion.guards.permitted import Permitted
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.given_masks import GivenMasks
from pillion.stages.stage import Handler, Journey, Stage
from pillion.wire.values import replace


@dataclass
class ResponseMask(Stage):
    given: GivenMasks

    name = "response mask"
    journeys = ~Journey.FACT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return any(mask.masks_responses for mask in capability.masks)

    @cached_property
    def _maskers(self) -> Maskers:
        return Maskers(self.context, for_responses=True)

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        if not (masker := self._maskers.of(call)):
            return self.onward(call)
        gives_plain_stars = masker.fields or masker.finder.patterns or Kind.SECRET in masker.finder.kinds
        on_masked = partial(self.given.note, call.agent.name) if gives_plain_stars else None
        return with_masked_result(masker, call, self.onward, self.max_body, on_masked)


async def with_masked_result(
    masker: Masker,
    call: Permitted,
    onward: Handler,
    max_body: int,
    on_masked: Callable[[bytes, bytes], None] | None = None,
) -> Result:
    operation = call.operation.for_result_mask(masker)
    result = await onward(call if operation is call.operation else replace(call, operation=operation))
    return await result.masked(
        ResultMask(masker, max_body, operation, retry_advice(call.effect, result.status), on_masked)
    )
