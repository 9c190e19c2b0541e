"""Anthropic's Messages API. Its user turns have the same shape as those of OpenAI's chat."""

from collections.abc import Iterator
from typing import Any

from pillion.core.models import Usage
from pillion.masking.streams.deltas import Delta, Event, Key
from pillion.protocols.models.provider import Provider, counted
from pillion.wire.documents import dig

_TEXTS = {"text_delta": "text", "input_json_delta": "partial_json"}


class Anthropic(Provider):
    paths = r"/v1/messages(?:/count_tokens)?|:(?:streamR|r)awPredict|/model/[^/]+/invoke[\w-]*"
    output_limits = (("max_tokens",),)

    def usage(self, document: Any) -> Usage:
        report = dig(document, "usage") or dig(document, "message", "usage")
        read = counted(report, "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return Usage(read, counted(report, "output_tokens"))

    def deltas_in(self, event: Event) -> Iterator[Delta]:
        if event.get("type") == "content_block_delta" and isinstance(delta := event.get("delta"), dict):
            name = _TEXTS.get(str(delta.get("type")), "")
            if isinstance(delta.get(name), str):
                key = "block", str(event.get("index"))
                yield Delta(key, delta, name, name != "text", lambda text: {**event, "delta": {**delta, name: text}})

    def ended_by(self, event: Event) -> Iterator[Key]:
        if event.get("type") == "content_block_stop":
            yield "block", str(event.get("index"))
        elif event.get("type") in ("message_delta", "message_stop"):
            yield ()
