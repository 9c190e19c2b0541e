"""The OpenAI-compatible requests and responses of Pillion's own model connectors."""

from collections.abc import Iterator
from typing import Any

from pillion.wire.documents import dig


def asking_for_usage(request: dict[str, Any]) -> dict[str, Any] | None:
    """Copies a streaming chat request so that its last event reports the usage. None if it needs no change."""
    is_silent = request.get("stream") and not request.get("stream_options")
    return request | {"stream_options": {"include_usage": True}} if is_silent else None


def is_only_a_usage_report(event: Any) -> bool:
    return bool(dig(event, "choices") == [])


def reply_in(completion: Any) -> dict[str, Any] | None:
    """Finds the assistant's message in a chat completion."""
    return message if isinstance(message := dig(completion, "choices", 0, "message"), dict) else None


def embeddings_in(response: Any) -> Iterator[list[float]]:
    """Raises `LookupError`, `TypeError` or `ValueError` for a response of another shape."""
    for item in sorted(response["data"], key=lambda item: dig(item, "index") or 0):
        yield list(map(float, item["embedding"]))


def was_cut_short(completion: Any) -> bool:
    return bool(dig(completion, "choices", 0, "finish_reason") == "length")
