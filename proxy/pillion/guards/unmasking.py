"""Turns tokens back into their values for the capabilities that may have them, and echoes into tokens again."""

from collections.abc import Callable

from pillion.call import Answer
from pillion.guards.guard import Guard, GuardContext, Permitted
from pillion.guards.rewriting import rewrite_call, rewriting_answer
from pillion.masking.echoes import echo_masker
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.tokens import UnknownToken
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.errors import Unreadable
from pillion.wire.url import normal_path

MAX_TOKENS = 100  # each is one more search of the answer


async def with_tokens_as(stand_in: Callable[[str, str], str], call: Permitted, setting: GuardContext) -> Permitted:
    """`stand_in` takes each token that this capability may turn back, and its value."""

    def replaced(_: str, token: str) -> str:
        try:
            return stand_in(token, setting.key.tokens.value_of(token))
        except UnknownToken:
            raise Refusal(
                Code.BAD_ARGUMENTS, "A token in this request is not one that Pillion gave. Copy it exactly."
            ) from None

    masker = Masker(Finder(tokens=call.capability.unmask), replaced)
    return await rewrite_call(masker, call, setting.policy.config.max_body)


class Unmasking(Guard):
    name = "unmasking"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.unmask)

    async def __call__(self, call: Permitted) -> Answer:
        turned: dict[str, str] = {}

        def turn_back(token: str, value: str) -> str:
            turned[value] = token
            if len(turned) > MAX_TOKENS:
                raise Refusal(Code.BAD_ARGUMENTS, f"One request may carry at most {MAX_TOKENS} tokens. Send fewer.")
            return value

        unmasked = await with_tokens_as(turn_back, call, self._setting)
        if not turned:
            return await self._next(call)
        if unmasked.url.path != call.url.path and not self._is_still_allowed(unmasked):
            raise Refusal(Code.NOT_ALLOWED, "With its token turned back, this URL is not one that the rule allows.")
        return await rewriting_answer(echo_masker(turned), unmasked, self._next, self._max_body)

    def _is_still_allowed(self, call: Permitted) -> bool:
        matcher = self._setting.policy.matcher
        try:
            is_normal = normal_path(call.url.path) == call.url.path
        except Unreadable:
            return False
        decider = matcher.capability(call.agent, call.method, call.url)
        return is_normal and decider is call.capability and not matcher.denial(call.method, call.url)
