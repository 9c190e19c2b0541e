"""Ends a long-lived call once the rule that let it in has changed, or its credentials no longer hold."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pillion.call import Call
from pillion.pipeline import Pipeline
from pillion.policy.alerts import Level
from pillion.refusal import Code, Refusal
from pillion.wire.stream import Chunks, Stream

_LOOK_EVERY = 0.5


class RuleWatch:
    def __init__(self, call: Call, pipeline: Pipeline) -> None:
        self._call = call
        self._pipeline = pipeline

    def check(self) -> None:
        self._pipeline.degradations.refuse_if(self._call.trail.agent or "", Level.BLOCK)
        if (pipeline := self._pipeline.latest) is not self._pipeline:
            if not pipeline.would_treat_alike(self._pipeline, self._call.trail.judged or self._call):
                raise Refusal(Code.NOT_ALLOWED, "The rule for this connection has changed. Connect again.")
            self._pipeline = pipeline
        if pipeline.identities.jwts:
            pipeline.identities.agent(self._call.caller)

    @asynccontextmanager
    async def cutting(self) -> AsyncIterator[None]:
        """Interrupts the block with a refusal once the caller's credential is revoked, or the agent is blocked."""
        loop, refusals = asyncio.get_running_loop(), list[Refusal]()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            try:
                agent = self._pipeline.latest.identities.agent(self._call.caller)
                self._pipeline.degradations.refuse_if(agent.name, Level.BLOCK)
                timer = loop.call_later(_LOOK_EVERY, look)
            except Refusal as refusal:
                refusals.append(refusal)
                deadline.reschedule(0)

        timer = loop.call_later(_LOOK_EVERY, look)
        try:
            async with asyncio.timeout(None) as deadline:
                yield
        except TimeoutError:
            if not refusals:
                raise
            self._call.trail.notes["cut"] = refusals[0].code
            raise refusals[0] from None
        finally:
            timer.cancel()

    async def checked(self, flow: Stream) -> Chunks:
        """The flow, cut even while it is quiet."""
        while True:
            waiting = asyncio.ensure_future(anext(aiter(flow), None))
            try:
                while not waiting.done():
                    await asyncio.wait([waiting], timeout=_LOOK_EVERY)
                    self.check()
            except Refusal as refusal:
                self._call.trail.notes["cut"] = refusal.code
                raise
            finally:
                if waiting.cancel():
                    await asyncio.gather(waiting, return_exceptions=True)
            if (chunk := waiting.result()) is None:
                return
            yield chunk
