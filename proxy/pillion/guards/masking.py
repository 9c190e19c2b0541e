"""Hides a rule's kinds, patterns and fields in requests and answers. What it cannot read, it refuses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from pillion.call import Answer
from pillion.guards.guard import Guard, GuardContext, Handler, Permitted
from pillion.guards.rewriting import refusing, rewrite_call, rewriting_answer
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy


def _maskers(setting: GuardContext, *, for_answers: bool) -> Callable[[tuple[str, ...], bool], Masker | None]:
    @cache
    def masker_for(roles: tuple[str, ...], is_for_a_model: bool) -> Masker | None:
        mask = setting.capability.mask_of(roles)
        if not mask or not (mask.masks_responses if for_answers else mask.request):
            return None
        masker = mask.masker(mask.response if for_answers else mask.request, setting.key.tokens)
        return replace(masker, spares_signed_blocks=is_for_a_model)

    return masker_for


class RequestMask(Guard):
    name = "request mask"

    def __init__(self, setting: GuardContext, onward: Handler) -> None:
        super().__init__(setting, onward)
        self._masker_for = _maskers(setting, for_answers=False)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return any(mask.request for mask in capability.masks)

    async def __call__(self, call: Permitted) -> Answer:
        if masker := self._masker_for(call.agent.roles, call.is_for_a_model):
            with refusing("A header of this request", " Nothing was sent."):
                call = replace(call, headers=mask_headers(masker, call.headers, of_request=True))
            call = await rewrite_call(masker, call, self._max_body)
        return await self._next(call)


class AnswerMask(Guard):
    name = "answer mask"

    def __init__(self, setting: GuardContext, onward: Handler) -> None:
        super().__init__(setting, onward)
        self._masker_for = _maskers(setting, for_answers=True)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return any(mask.masks_responses for mask in capability.masks)

    async def __call__(self, call: Permitted) -> Answer:
        if not (masker := self._masker_for(call.agent.roles, call.is_for_a_model)):
            return await self._next(call)
        return await rewriting_answer(masker, call, self._next, self._max_body)
