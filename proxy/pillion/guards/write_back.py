"""Refuses a write that carries a mask where a value belongs, as an agent makes when it reads, edits and saves."""

from contextlib import suppress
from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.guards.guard import Guard, Permitted, offload_if_large
from pillion.guards.unmasking import with_tokens_as
from pillion.masking.placeholders import has_placeholder
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.text import charset_of

_OVERLAP = 128


def _refusal() -> Refusal:
    detail = (
        "This write holds a masked value, which would be saved in place of the real one, so it was not made. "
        "Leave out the fields that you saw masked, and send only what you mean to change."
    )
    return Refusal(Code.BAD_ARGUMENTS, detail)


class WriteBackGuard(Guard):
    name = "masked values"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.may_write and bool(policy.agents_given_masks or capability.unmask)

    async def __call__(self, call: Permitted) -> Answer:
        if call.effect is Effect.READ:
            return await self._next(call)
        # Unknown tokens are refused here too, before an operator is asked to approve them.
        rest = await with_tokens_as(lambda *_: "0", call, self._setting) if call.capability.unmask else call
        if call.capability.allow_masked or call.agent.name not in self._setting.policy.agents_given_masks:
            return await self._next(call)
        if await offload_if_large(
            rest.weight, lambda: any(map(has_placeholder, (rest.url.path, rest.url.query or "", self._text(rest))))
        ):
            raise _refusal()
        media = MediaType.of(call.headers)
        is_text = media.is_json or media.is_form or media.is_markup or media.name.startswith("text/")
        if isinstance(call.body, Stream) and is_text:
            call = replace(call, body=call.body.through(_watched))
        return await self._next(call)

    def _text(self, call: Permitted) -> str:
        with suppress(Unreadable):
            plain = call.plain_content(self._max_body) if isinstance(call.body, bytes) else b""
            return plain.decode(charset_of(MediaType.of(call.headers), plain), "replace")
        return ""


async def _watched(body: Stream) -> Chunks:
    """Breaks off an upload before the piece that completes a masked value, so that it never arrives whole."""
    tail = ""
    async for chunk in body:
        if has_placeholder(f"_{(text := tail + chunk.decode('latin-1'))}_"):
            raise _refusal()
        tail = text[-_OVERLAP:]
        yield chunk
