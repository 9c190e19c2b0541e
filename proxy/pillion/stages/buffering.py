"""Reads a request's body whole where a later step must see it. Any other body streams through."""

from collections.abc import Awaitable

from pillion.core.errors import unreadable_as
from pillion.core.operation import Effect, Operation
from pillion.core.refusal import Code
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Stage
from pillion.wire.codings import room_to_decode
from pillion.wire.errors import TooLarge
from pillion.wire.headers import declared_length, edited
from pillion.wire.stream import Stream, read_whole
from pillion.wire.values import replace

_WAIT_FOR_BODY = 5


class Buffering(Stage):
    name = "body size"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        rule, operation = call.capability, call.operation
        is_plain = "content-encoding" not in operation.headers
        if isinstance(operation.body, bytes) and len(operation.body) <= self.max_body and is_plain:
            return self.onward(call)
        is_kept = call.options.is_async or (call.effect is Effect.WRITE and (rule.retry or rule.approval))
        return (
            self._whole(call) if is_kept or rule.inspects_requests or operation.needs_whole_body else self.onward(call)
        )

    async def _whole(self, call: Permitted) -> Result:
        with unreadable_as(Code.BAD_REQUEST, "This request must be read whole, and cannot be"):
            if (length := declared_length(call.operation.headers) or 0) > self.max_body:
                raise TooLarge(self.max_body)
            body = call.audit.body = await read_whole(call.operation.body, self.max_body, length)
        await room_to_decode(call.operation.headers, body, self.max_body)
        if body is call.operation.body:
            return await self.onward(call)
        headers = edited(call.operation.headers, put={"content-length": str(len(body))})
        operation = replace(call.operation, body=body, headers=headers)
        return await self.onward(replace(call, operation=operation, original=operation))


async def peek(call: Permitted, max_body: int) -> tuple[Permitted, Operation]:
    """Reads the start of a streaming body. Returns the call to pass on, and its original with what was read."""
    if not isinstance(call.operation.body, Stream):
        return call, call.original
    start, rest = await call.operation.body.head_start(_WAIT_FOR_BODY, max_body)
    body = rest.after(start) if rest else start
    call = replace(call, operation=replace(call.operation, body=body), original=replace(call.original, body=body))
    return call, replace(call.original, body=start)
