"""Stops an agent that makes the same failing call again and again."""

from collections.abc import Awaitable
from dataclasses import dataclass

from pillion.core.offload import offload_if_large
from pillion.core.operation import Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Journey, Stage, enforce
from pillion.stages.streaks import Streaks
from pillion.tasks.credentials import credential_lines
from pillion.wire.stream import Stream
from pillion.wire.values import replace

_WAIT_FOR_BODY = 0.1
_LONGEST_BODY = 1024 * 1024


@dataclass
class LoopGuard(Stage):
    streaks: Streaks

    name = "loop guard"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.loop)

    async def __call__(self, call: Permitted) -> Result:
        rule, streaks, original = call.capability.loop, self.streaks, call.original
        if not rule or call.is_internal:
            return await self.onward(call)
        if isinstance(original.body, Stream) and isinstance(call.operation.body, Stream):
            body, rest = await call.operation.body.head_start(_WAIT_FOR_BODY, _LONGEST_BODY)
            call = replace(call, operation=replace(call.operation, body=rest.after(body) if rest else body))
            if rest:  # too long to fingerprint
                return await self.onward(call)
            call = replace(call, original=(original := replace(original, body=body)))

        key = await self._key(call, original) if streaks.any() else None  # most of the time, nothing is failing
        if key and (wait := streaks.pause_left(key)):
            detail = (
                f"This same call failed {rule.failures} times in {rule.within:g}s, and will not be sent for the next "
                f"{wait:.0f}s. Do not repeat it: change it, or report the failure."
            )
            enforce(call, Refusal(Code.LOOP_DETECTED, detail))
        try:
            result = await self.onward(call)
        except Refusal as refusal:
            if (refusal.blames_upstream or refusal.is_tool_error) and not refusal.is_stored:
                streaks.failed(key or await self._key(call, original), rule)
            raise
        if result.has_failed and not result.is_stored:
            streaks.failed(key or await self._key(call, original), rule)
        elif key:
            streaks.succeeded(key)
        return result

    def _key(self, call: Permitted, operation: Operation) -> Awaitable[str]:
        who = call.principal.key.encode(errors="replace"), credential_lines(operation.headers)
        return offload_if_large(
            operation.weight, lambda: self.context.key.digest(*who, *operation.fingerprint(self.max_body))
        )
