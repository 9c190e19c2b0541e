"""Refuses a write that carries a mask where a value belongs, as an agent makes when it reads, edits and saves."""

from contextlib import suppress

from pillion.core.operation import Effect, Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.target import UrlTarget
from pillion.core.verdict import Allow, Refuse, Verdict, refuse
from pillion.guards.guard import Guard
from pillion.guards.mask_tokens import UNKNOWN_TOKEN, with_tokens_as
from pillion.guards.permitted import Permitted
from pillion.masking.placeholders import has_placeholder
from pillion.masking.tokens import UnknownToken
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.text import charset_of
from pillion.wire.values import replace

_OVERLAP = 128


def masked_value_refusal() -> Refusal:
    detail = (
        "This write holds a masked value, which would be saved in place of the real one, so it was not made. "
        "Leave out the fields that you saw masked, and send only what you mean to change."
    )
    return Refusal(Code.BAD_ARGUMENTS, detail)


class WriteBackGuard(Guard):
    name = "masked values"
    if_unreadable = Code.UNMASKABLE, "This request must be searched for mask tokens, and cannot be"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.may_write and bool(policy.agents_given_masks or capability.unmask)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        if call.effect is Effect.READ:
            return Allow(call)
        try:  # so that no operator is asked to approve a token that is not one
            rest = (
                with_tokens_as(lambda *_: "0", call.operation, self._context)
                if call.capability.unmask
                else call.operation
            )
        except UnknownToken:
            return refuse(Code.BAD_ARGUMENTS, UNKNOWN_TOKEN)
        if call.capability.allow_masked or call.agent.name not in self._context.policy.agents_given_masks:
            return Allow(call)
        url = target.url if isinstance(target := rest.target, UrlTarget) else None
        if any(
            map(has_placeholder, (*((url.path, url.query or "") if url else ()), text_of_request(rest, self._max_body)))
        ):
            return Refuse(masked_value_refusal())
        media, body = MediaType.of(rest.headers), call.operation.body
        if isinstance(body, Stream) and (
            media.is_json or media.is_form or media.is_markup or media.name.startswith("text/")
        ):
            call = replace(call, operation=replace(call.operation, body=body.through(_watched)))
        return Allow(call)


def text_of_request(operation: Operation, max_body: int) -> str:
    with suppress(Unreadable):
        plain = operation.content(max_body) if isinstance(operation.body, bytes) else b""
        return plain.decode(charset_of(MediaType.of(operation.headers), plain), "replace")
    return ""


async def _watched(body: Stream) -> Chunks:
    """Breaks off an upload before the piece that completes a masked value, so that it never arrives whole."""
    tail = ""
    async for chunk in body:
        if has_placeholder(f"_{(text := tail + chunk.decode('latin-1'))}_"):
            raise masked_value_refusal()
        tail = text[-_OVERLAP:]
        yield chunk
