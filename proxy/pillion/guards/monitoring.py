"""Monitor mode: a refusal is noted and the call goes on, and the kinds of data that pass are noted for `learn`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

from pillion.call import Answer
from pillion.guards.guard import Guard, Handler, Permitted, offload_if_large
from pillion.masking.finder import Finder
from pillion.masking.spans import Kind
from pillion.policy.capability import Capability
from pillion.policy.monitoring import UNLISTED
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.stream import Chunks, Stream

WOULD_REFUSE, EVENT_STREAM = "would_refuse", "event_stream"
_SAMPLE = 256 * 1024
_FINDER = Finder(tuple(Kind))


def lenient(make: Callable[[Handler], Handler], onward: Handler) -> Handler:
    """The guard that `make` builds, but for monitored calls, which go on though it refuses them."""

    def beyond(call: Permitted) -> Awaitable[Answer]:
        call.trail.reached = judge
        return onward(call)

    async def judge(call: Permitted) -> Answer:
        before = call.trail.reached
        try:
            return await guard(call)
        except Refusal as refusal:
            if not call.is_monitored or call.trail.reached is not before:
                raise
            call.trail.notes.setdefault(WOULD_REFUSE, refusal.code.value)
        return await beyond(call)

    guard = make(beyond)
    return judge


class Sightings(Guard):
    name = "sightings"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.name == UNLISTED

    async def __call__(self, call: Permitted) -> Answer:
        notes = call.trail.notes
        notes[WOULD_REFUSE] = Code.NOT_ALLOWED.value

        async def look(where: str, headers: Headers, body: bytes, more: str = "") -> None:
            if kinds := await offload_if_large(len(body), lambda: _kinds_in(headers, body, more)):
                notes[f"seen_in_{where}"] = kinds

        async def sampled(body: Stream) -> Chunks:
            start = b""
            try:
                async for chunk in body:
                    start += chunk[: _SAMPLE - len(start)]
                    yield chunk
            finally:  # a client may hang up on an event stream once it has its answer
                await look("response", answer.headers, start)

        await look("request", call.headers, call.body if isinstance(call.body, bytes) else b"", unquote(str(call.url)))
        answer = await self._next(call)
        if call.method == "GET" and MediaType.of(answer.headers).name == "text/event-stream":
            notes[EVENT_STREAM] = True
        if isinstance(answer.body, Stream):
            return replace(answer, body=answer.body.through(sampled))
        await look("response", answer.headers, answer.body)
        return answer


def _kinds_in(headers: Headers, body: bytes, more: str) -> list[str]:
    with suppress(Unreadable):
        more += "\n" + decoded(headers, body, 16 * _SAMPLE)[:_SAMPLE].decode(errors="replace")
    return sorted({span.kind for span in _FINDER.find(more)})
