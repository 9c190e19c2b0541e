"""Counts the tokens of a call to a model: from the provider's report, or else by an estimate."""

import math
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pillion.core.errors import unreadable_as
from pillion.core.models import Settle, Usage
from pillion.core.offload import offload_if_large
from pillion.core.operation import Operation
from pillion.core.refusal import Code
from pillion.core.result import Result
from pillion.protocols.models.openai import asking_for_usage, is_only_a_usage_report
from pillion.protocols.models.providers import most_output, reported_usage
from pillion.protocols.served import JsonOperation, ServedCall
from pillion.wire import exact_json
from pillion.wire.documents import as_document, dig
from pillion.wire.errors import Unreadable
from pillion.wire.events import EventSplitter, data_of
from pillion.wire.framings import Framing, framing_of
from pillion.wire.headers import MediaType, edited
from pillion.wire.stream import Chunks, Stream, read_whole
from pillion.wire.text import AWS_EVENT_STREAM
from pillion.wire.values import replace

_WRITTEN = re.compile(
    r'"(?:\w*content|text|answer|response|thinking|delta|arguments|partial_json)": ?"((?:[^"\\]|\\.)*+)'
)
_MEDIA = re.compile(rb'(?:;base64,|")[A-Za-z0-9+/_-]{4096}[A-Za-z0-9+/_=-]*+')
_MODEL_IN_PATH = re.compile(r"/models?/([^/:]+)")
TOKENS_FOR_MEDIA = 1600  # about what providers charge for one image, whatever its size in bytes
_UNREADABLE = "The model's response cannot be read"


def tokens_in(size: int) -> int:
    """Estimates the tokens in so many bytes."""
    return size // 4 + 1


class TokenMeter:
    def __init__(self, operation: Operation, max_body: int) -> None:
        plain = operation.content(max_body)
        request = operation.values if isinstance(operation, JsonOperation) else as_document(operation.headers, plain)
        text, media = _MEDIA.subn(b"", plain)
        self.prompt_tokens, self.most_output = tokens_in(len(text)) + media * TOKENS_FOR_MEDIA, most_output(request)
        in_path = _MODEL_IN_PATH.search(str(operation.target))
        self.model = unquote(in_path[1]) if in_path else str(dig(request, "model") or "")
        self._max_body, self._hides_usage = max_body, False
        if isinstance(operation, ServedCall) and (asking := asking_for_usage(request)):
            operation, self._hides_usage = operation.with_values(asking), True
        self.operation = operation.with_headers(edited(operation.headers, drop=["accept-encoding"]))

    async def counted(self, result: Result, settle: Settle) -> Result:
        if MediaType.of(result.headers).is_event_stream:
            body = self._counted_events(Stream.of(result.body), settle)
            return replace(result, headers=edited(result.headers, drop=["content-length"]), body=body)
        media = MediaType.of(result.headers)
        if (media.is_json_lines or media.name == AWS_EVENT_STREAM) and (
            framing := framing_of(media, b"", self._max_body)
        ):
            return replace(result, body=self._counted_events(Stream.of(result.body), settle, framing))
        with unreadable_as(Code.UPSTREAM_FAILED, _UNREADABLE, sent=True):
            whole = await read_whole(result.body, self._max_body)
        document = await offload_if_large(len(whole), lambda: as_document(result.headers, whole))
        reported = reported_usage(document)
        # A response that runs in the background is charged now, since fetching it later costs nothing.
        output = self.most_output if dig(document, "status") in ("queued", "in_progress") else 0
        estimate = Usage(self.prompt_tokens, output or tokens_in(len(whole)))
        await settle(reported, estimate if result.status < 400 and not any(reported) else Usage())
        return replace(result, body=whole)

    def _counted_events(self, body: Stream, settle: Settle, framing: Framing | None = None) -> Stream:
        """Leaves out a report that only Pillion asked for: it has no `choices`, which clients index."""
        reported, since, is_settled = Usage(), 0, False  # since: an estimate of what was written after the last report

        async def finish() -> None:
            nonlocal is_settled
            if not is_settled:
                is_settled = True
                await settle(reported, Usage(self.prompt_tokens, reported.output + since))

        async def chunks() -> Chunks:
            nonlocal reported, since
            splitter = EventSplitter(self._max_body)
            try:
                async for chunk in body:
                    kept = ""
                    with unreadable_as(Code.UPSTREAM_FAILED, _UNREADABLE, sent=True):
                        framed = framing.split(chunk, final=False) if framing else ()
                        whole = [each for _, each in framed] if framing else splitter.feed(chunk.decode("latin-1"))
                    for event in whole:
                        report = _report_in(event if framing else data_of(event))
                        since += sum(math.ceil(len(text) / 4) for text in _WRITTEN.findall(event))
                        if report and any(reported_usage(report)):
                            reported, since = reported_usage(report, reported), 0
                        kept += "" if is_only_a_usage_report(report) else event
                    yield kept.encode("latin-1") if self._hides_usage and not framing else chunk
                yield splitter.rest.encode("latin-1") if self._hides_usage else b""
            finally:
                await finish()

        async def close() -> None:
            await body.aclose()
            await finish()

        return Stream(chunks(), close)


def _report_in(event: str) -> Any:
    with suppress(Unreadable):
        return exact_json.loads(event) if "oken" in event or "eval_count" in event else None
    return None
