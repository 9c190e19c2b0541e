"""Stops an agent that makes the same failing call again and again."""

from dataclasses import replace

from pillion.call import Answer, InternalCaller
from pillion.guards.guard import Permitted, offload_if_large
from pillion.guards.stateful import StatefulGuard
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.tasks.credentials import credential_lines
from pillion.tasks.fingerprint import identifying_parts
from pillion.wire.stream import Stream

_WAIT_FOR_BODY = 0.1
_LONGEST_BODY = 1024 * 1024


class LoopGuard(StatefulGuard):
    name = "loop guard"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.loop)

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        rule, streaks, body = call.capability.loop, self._lasting.streaks, call.original.body
        if not rule or isinstance(call.caller, InternalCaller):
            return await self._next(call)
        if isinstance(body, Stream) and isinstance(call.body, Stream):
            body, rest = await call.body.head_start(_WAIT_FOR_BODY, _LONGEST_BODY)
            if rest:  # too long to fingerprint
                return await self._next(replace(call, body=rest.after(body)))
            call = replace(call, body=body)
        assert isinstance(body, bytes)
        key = await self._key(call, body) if streaks.any() else None  # most of the time, nothing is failing
        if key and (wait := streaks.pause_left(key)):
            raise Refusal(
                Code.LOOP_DETECTED,
                f"This same call failed {rule.failures} times in {rule.within:g}s, and will not be sent for the next "
                f"{wait:.0f}s. Do not repeat it: change it, or report the failure.",
            )
        try:
            answer = await self._next(call)
        except Refusal as refusal:
            if (refusal.blames_upstream or "tool_error" in call.trail.notes) and "replayed" not in call.trail.notes:
                streaks.failed(key or await self._key(call, body), rule)
            raise
        if (answer.status >= 400 or "tool_error" in call.trail.notes) and "replayed" not in call.trail.notes:
            streaks.failed(key or await self._key(call, body), rule)
        elif key:
            streaks.succeeded(key)
        return answer

    async def _key(self, call: Permitted, body: bytes) -> str:
        who = call.agent.name.encode(), credential_lines(call.original.headers)
        parts = identifying_parts(call.original, body, self._max_body)
        return await offload_if_large(len(body), lambda: self._setting.key.digest(*who, *parts))
