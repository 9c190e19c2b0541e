"""Reads a request's body whole where a later guard must see it. Any other body streams through."""

from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.guards.allowlist import refuse_overrides
from pillion.guards.guard import Guard, Permitted, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code
from pillion.wire.errors import TooLarge
from pillion.wire.headers import declared_length, edited
from pillion.wire.stream import read_whole


class Buffering(Guard):
    name = "body size"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.inspects_requests or capability.may_write

    async def __call__(self, call: Permitted) -> Answer:
        capability = call.capability
        fingerprinted = call.effect is Effect.WRITE and (capability.retry or capability.approval)
        if capability.inspects_requests or fingerprinted:
            with unreadable_as(Code.BAD_REQUEST, "This request must be read whole, and cannot be"):
                if (declared_length(call.headers) or 0) > self._max_body:
                    raise TooLarge(self._max_body)
                body = call.trail.body = await read_whole(call.body, self._max_body)
            if body is not call.body:
                headers = edited(call.headers, put={"content-length": str(len(body))})
                call = replace(call, body=body, headers=headers, original=replace(call.original, body=body))
                refuse_overrides(call)
        return await self._next(call)
