"""Reads a request's body whole where a later guard must see it. Any other body streams through."""

from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.guards.guard import Guard, Permitted, offload_if_large, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code
from pillion.wire.errors import TooLarge
from pillion.wire.headers import MediaType, declared_length, edited
from pillion.wire.overrides import refuse_overrides_in_body, watched_for_overrides
from pillion.wire.stream import Chunks, Stream, read_whole


class Buffering(Guard):
    name = "body size"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.inspects_requests or capability.may_write or capability.match.takes("POST")

    async def __call__(self, call: Permitted) -> Answer:
        capability = call.capability
        fingerprinted = call.effect is Effect.WRITE and (capability.retry or capability.approval)
        media = MediaType.of(call.headers)
        if capability.inspects_requests or fingerprinted or media.is_form:
            with unreadable_as(Code.BAD_REQUEST, "This request must be read whole, and cannot be"):
                if (declared_length(call.headers) or 0) > self._max_body:
                    raise TooLarge(self._max_body)
                body = call.trail.body = await read_whole(call.body, self._max_body)
            if body is not call.body:
                headers = edited(call.headers, put={"content-length": str(len(body))})
                call = replace(call, body=body, headers=headers, original=replace(call.original, body=body))
        if call.body and not (call.is_served or call.rpc or call.method == "CONNECT"):
            call = await self._without_overrides(call, media)
        return await self._next(call)

    async def _without_overrides(self, call: Permitted, media: MediaType) -> Permitted:
        async def watched(body: Stream) -> Chunks:
            with unreadable_as(Code.BAD_REQUEST, "This upload was broken off"):
                async for chunk in watched_for_overrides(call.method, media, body):
                    yield chunk

        if not (media.is_form or media.is_multipart or media.is_json or not media.name):
            return call
        if isinstance(call.body, Stream):
            return replace(call, body=call.body.through(watched))
        with unreadable_as(Code.BAD_REQUEST, "Nothing was sent"):
            body = call.plain_content(self._max_body) if media.is_form else call.body
            await offload_if_large(len(body), lambda: refuse_overrides_in_body(call.method, media, body))
        return call
