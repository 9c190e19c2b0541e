"""Ends a long-lived call once the rule that let it in has changed."""

from collections.abc import Callable

from pillion.call import Call
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire.stream import Chunks, Stream


class RuleWatch:
    def __init__(self, call: Call, current: Callable[[], Pipeline]) -> None:
        self._call = call
        self._current = current
        self._pipeline = current()

    def check(self) -> None:
        if (pipeline := self._current()) is not self._pipeline:
            if not pipeline.would_treat_alike(self._pipeline, self._call.trail.judged or self._call):
                raise Refusal(Code.NOT_ALLOWED, "The rule for this connection has changed. Connect again.")
            self._pipeline = pipeline

    async def checked(self, flow: Stream) -> Chunks:
        async for chunk in flow:
            self.check()
            yield chunk
