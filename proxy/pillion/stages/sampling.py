"""Notes the kinds of sensitive data in calls that only monitor mode lets through, for `pillion learn`."""

from contextlib import suppress
from urllib.parse import unquote

from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.masking.finder import Finder
from pillion.masking.spans import Kind
from pillion.policy.capability import Capability
from pillion.policy.monitoring import UNLISTED
from pillion.policy.policy import Policy
from pillion.stages.stage import WOULD_REFUSE, Stage
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

EVENT_STREAM = "event_stream"
_SAMPLE = 256 * 1024
_FINDER = Finder(tuple(Kind))


class SensitiveDataSampler(Stage):
    name = "sampling"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.name == UNLISTED

    async def __call__(self, call: Permitted) -> Result:
        notes, operation = call.audit.notes, call.operation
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
            finally:  # a client may hang up on an event stream once it has its response
                await look("response", response.headers, start)

        sent = operation.body if isinstance(operation.body, bytes) else b""
        await look("request", operation.headers, sent, unquote(str(operation.target)))
        response = await self.onward(call)
        if operation.target.method == "GET" and MediaType.of(response.headers).name == "text/event-stream":
            notes[EVENT_STREAM] = True
        if isinstance(response.body, Stream):
            return replace(response, body=response.body.through(sampled))
        await look("response", response.headers, response.body)
        return response


def _kinds_in(headers: Headers, body: bytes, more: str) -> list[str]:
    with suppress(Unreadable):
        more += "\n" + decoded(headers, body, 16 * _SAMPLE)[:_SAMPLE].decode(errors="replace")
    return sorted({span.kind for span in _FINDER.find(more)})
