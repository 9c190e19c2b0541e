"""The table of model providers. A document is shown to each row, since servers borrow each other's formats."""

import re
from collections.abc import Iterator
from typing import Any

from pillion.core.models import Usage
from pillion.masking.masker import Masker
from pillion.masking.streams.deltas import Delta, Event, Key, StreamFormat
from pillion.protocols.models.anthropic import Anthropic
from pillion.protocols.models.openai import OpenAiChat, OpenAiResponses
from pillion.protocols.models.others import BedrockConverse, Gemini, Ollama
from pillion.wire.documents import dig
from pillion.wire.values import replace

PROVIDERS = (OpenAiChat(), OpenAiResponses(), Anthropic(), Gemini(), Ollama(), BedrockConverse())

_MODEL_PATH = re.compile(f"(?:{'|'.join(each.paths for each in PROVIDERS)})$")


def is_model_path(path: str) -> bool:
    """Whether a POST to this path asks a model for an answer, which changes nothing."""
    return bool(_MODEL_PATH.search(path))


def reported_usage(document: Any, so_far: Usage = Usage()) -> Usage:  # noqa: B008
    """Adds a report to those before it. A stream's reports are running totals, and each may hold only one count."""
    reports = [so_far, *(each.usage(document) for each in PROVIDERS)]
    return Usage(max(each.input for each in reports), max(each.output for each in reports))


def user_texts(request: Any) -> list[str]:
    return [text for each in PROVIDERS for text in each.user_texts(request) if text.strip()]


def most_output(request: Any) -> int:
    limits = (dig(request, *path) for each in PROVIDERS for path in each.output_limits)
    longest = max((limit for limit in limits if isinstance(limit, int)), default=0)
    return max(longest, 0) * (max(n, 1) if isinstance(n := dig(request, "n"), int) else 1)


class _ModelStreams(StreamFormat):
    def deltas_in(self, event: Event) -> Iterator[Delta]:
        return (delta for each in PROVIDERS for delta in each.deltas_in(event))

    def ended_by(self, event: Event) -> Iterator[Key]:
        return (key for each in PROVIDERS for key in each.ended_by(event))

    def drop_copies(self, event: Event) -> bool:
        return sum(each.drop_copies(event) for each in PROVIDERS) > 0


_MODEL_STREAMS = _ModelStreams()


def following_deltas(masker: Masker) -> Masker:
    """Makes a masker that also finds a value which is split over the deltas of a model's stream."""
    return replace(masker, stream_format=_MODEL_STREAMS)
