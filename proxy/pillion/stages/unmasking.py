"""Turns tokens back into their values for the capabilities that may have them, and echoes into tokens again."""

from functools import partial

from pillion.core.errors import unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.core.target import Target, UrlTarget
from pillion.guards.mask_tokens import UNKNOWN_TOKEN, with_tokens_as
from pillion.guards.permitted import Permitted
from pillion.masking.echoes import echo_masker
from pillion.masking.tokens import UnknownToken
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.response_mask import with_masked_result
from pillion.stages.stage import Journey, Stage
from pillion.wire.errors import Unreadable
from pillion.wire.url import normal_path
from pillion.wire.values import replace

MAX_TOKENS = 100  # each is one more search of the response


class Unmasking(Stage):
    name = "unmasking"
    journeys = Journey.SENT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.unmask)

    async def __call__(self, call: Permitted) -> Result:
        turned: dict[str, str] = {}

        def turn_back(token: str, value: str) -> str:
            turned[value] = token
            if len(turned) > MAX_TOKENS:
                raise Refusal(Code.BAD_ARGUMENTS, f"One request may carry at most {MAX_TOKENS} tokens. Send fewer.")
            return value

        try:
            with unmaskable_as_refusal("This request", " Nothing was sent."):
                work = partial(with_tokens_as, turn_back, call.operation, self.context)
                unmasked = await offload_if_large(call.operation.weight, work)
        except UnknownToken:
            raise Refusal(Code.BAD_ARGUMENTS, UNKNOWN_TOKEN) from None
        if not turned:
            return await self.onward(call)
        if not self._is_still_allowed(call, unmasked.target):
            raise Refusal(Code.NOT_ALLOWED, "With its token turned back, this URL is not one that the rule allows.")
        return await with_masked_result(
            echo_masker(turned), replace(call, operation=unmasked), self.onward, self.max_body
        )

    def _is_still_allowed(self, call: Permitted, target: Target) -> bool:
        if not isinstance(target, UrlTarget) or target == call.operation.target:
            return True
        policy = self.context.policy
        try:
            is_normal = normal_path(target.url.path) == target.url.path
        except Unreadable:
            return False
        is_denied = policy.matcher.denial(target.method, target.url, target.subject)
        return is_normal and not is_denied and policy.capability_for(call.agent, target) is call.capability
