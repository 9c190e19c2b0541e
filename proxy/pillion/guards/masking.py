"""Hides a rule's kinds and fields in requests and answers. What it cannot read, it refuses."""

from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.guards.guard import Guard, Handler, Permitted, Setting, sized, unreadable_as
from pillion.masking import styles
from pillion.masking.bodies import mask_body
from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.formats.forms import mask_form, mask_path
from pillion.masking.masker import Masker
from pillion.policy.capability import Capability, Mask, kinds_in
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.codings import accepting_only_readable, decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType, edited, for_new_body
from pillion.wire.stream import read_whole


def _masker(rule: Mask, kinds: tuple[str, ...]) -> Masker:
    stand_in = styles.redact if rule.style is styles.Style.REDACT else styles.partial
    return Masker(Finder(kinds_in(kinds)), stand_in, Fields(rule.fields))


class RequestMask(Guard):
    name = "request mask"

    def __init__(self, setting: Setting, onward: Handler) -> None:
        super().__init__(setting, onward)
        assert setting.capability.mask
        self._masker = _masker(setting.capability.mask, setting.capability.mask.request)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.mask and capability.mask.request)

    async def __call__(self, call: Permitted) -> Answer:
        with unreadable_as(Code.UNMASKABLE, "Nothing was sent: this request must be masked, and cannot be"):
            call = await sized(len(call.content), lambda: self._masked(call))
        return await self._next(call)

    def _masked(self, call: Permitted) -> Permitted:
        query = call.url.query and mask_form(self._masker, call.url.query)
        call = replace(call, url=replace(call.url, path=mask_path(self._masker, call.url.path), query=query))
        plain = call.plain_content(self._max_body)
        masked = mask_body(self._masker, plain, MediaType.of(call.headers))
        return call if masked == plain else call.with_content(masked)


class AnswerMask(Guard):
    name = "answer mask"

    def __init__(self, setting: Setting, onward: Handler) -> None:
        super().__init__(setting, onward)
        assert setting.capability.mask
        self._masker = _masker(setting.capability.mask, setting.capability.mask.response)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.mask and (capability.mask.response or capability.mask.fields))

    async def __call__(self, call: Permitted) -> Answer:
        headers = accepting_only_readable(edited(call.headers, drop=("range", "if-range")))
        answer = await self._next(replace(call, headers=headers))
        try:
            body = await read_whole(answer.body, self._max_body)
            plain = decoded(answer.headers, body, self._max_body)
            masked = await sized(len(plain), lambda: mask_body(self._masker, plain, MediaType.of(answer.headers)))
        except Unreadable as error:
            happened = " The write did happen: do not send it again." if call.effect is Effect.WRITE else ""
            raise Refusal(Code.UNMASKABLE, f"The answer must be masked, and cannot be: {error}.{happened}") from None
        if masked == plain:
            return replace(answer, body=body)
        return replace(answer, headers=for_new_body(answer.headers, masked), body=masked)
