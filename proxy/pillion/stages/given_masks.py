"""Refuses a write that carries stars which Pillion gave the same agent as a mask, in running text."""

import threading
from collections.abc import Awaitable
from dataclasses import dataclass, field
from itertools import islice

from pillion.core.offload import offload_if_large
from pillion.core.operation import Effect
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.guards.write_back import masked_value_refusal, text_of_request
from pillion.masking.placeholders import star_contexts
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Journey, Stage

MAX_PER_AGENT = 50_000


@dataclass
class GivenMasks:
    """Remembers, in memory and for each agent, the words that stood next to the masks that it was given."""

    _contexts: dict[str, dict[int, None]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)  # large bodies are masked in threads

    def note(self, agent: str, plain: bytes, masked: bytes) -> None:
        new = star_contexts(masked.decode(errors="replace"))
        new -= star_contexts(plain.decode(errors="replace")) if new and b"***" in plain else set()
        with self._lock:
            known = self._contexts.setdefault(agent, {})
            known |= dict.fromkeys(new)
            if len(known) > MAX_PER_AGENT:
                self._contexts[agent] = dict.fromkeys(islice(known, len(known) - MAX_PER_AGENT // 2, None))

    def has_any(self, agent: str) -> bool:
        return bool(self._contexts.get(agent))

    def are_in(self, agent: str, text: str) -> bool:
        return any(map(self._contexts.get(agent, {}).__contains__, star_contexts(text)))


@dataclass
class GivenMaskCheck(Stage):
    given: GivenMasks

    name = "given masks"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.may_write and not capability.allow_masked and bool(policy.agents_given_masks)

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        is_at_risk = call.effect is Effect.WRITE and self.given.has_any(call.agent.name)
        return self._checked(call) if is_at_risk else self.onward(call)

    async def _checked(self, call: Permitted) -> Result:
        def has_a_mask() -> bool:
            return self.given.are_in(call.agent.name, text_of_request(call.original, self.max_body))

        if await offload_if_large(call.original.weight, has_a_mask):
            raise masked_value_refusal()
        return await self.onward(call)
