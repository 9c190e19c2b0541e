"""OpenAI's chat completions, which most other servers also speak, and its Responses and Realtime APIs."""

from collections.abc import Callable, Iterator
from typing import Any

from pillion.core.models import Usage
from pillion.masking.streams.deltas import Delta, Event, Key
from pillion.protocols.models.provider import Provider, counted, objects_in, user_turns
from pillion.wire.documents import dig

_CHAT_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class OpenAiChat(Provider):
    paths = r"/(?:chat|v1)/completions|/(?:v1|openai/deployments/[^/]+)/embeddings"
    output_limits = ("max_tokens",), ("max_completion_tokens",)

    def user_texts(self, request: Any) -> list[str]:
        return user_turns(dig(request, "messages"))

    def usage(self, document: Any) -> Usage:
        report = dig(document, "usage")
        written = counted(report, "completion_tokens")
        is_another_format = dig(report, "input_tokens") is not None
        total = 0 if is_another_format else counted(report, "total_tokens") - written
        return Usage(counted(report, "prompt_tokens") or max(total, 0), written)

    def deltas_in(self, event: Event) -> Iterator[Delta]:
        for choice in objects_in(event.get("choices")):
            yield from _chat_deltas(event, choice)

    def ended_by(self, event: Event) -> Iterator[Key]:
        for choice in objects_in(event.get("choices")):
            if choice.get("finish_reason"):
                yield "choice", str(choice.get("index", 0))

    def drop_copies(self, event: Event) -> bool:
        holders = [holder for holder in (event, *objects_in(event.get("choices"))) if holder.get("logprobs")]
        for holder in holders:
            holder["logprobs"] = [] if isinstance(holder["logprobs"], list) else None
        return bool(holders)


class OpenAiResponses(Provider):
    paths = r"/(?:v1|openai)/responses(?:/compact)?|/v1/realtime"
    output_limits = (("max_output_tokens",),)

    def user_texts(self, request: Any) -> list[str]:
        return [given] if isinstance(given := dig(request, "input"), str) else user_turns(given)

    def usage(self, document: Any) -> Usage:
        report = dig(document, "usage") or dig(document, "response", "usage")
        return Usage(counted(report, "input_tokens"), counted(report, "output_tokens"))

    def deltas_in(self, event: Event) -> Iterator[Delta]:
        kind = str(event.get("type"))
        if kind.endswith(".delta") and isinstance(event.get("delta"), str) and not kind.endswith("audio.delta"):
            place = (str(event.get(name)) for name in ("item_id", "content_index", "summary_index", "type"))
            yield Delta(("item", *place), event, "delta", "arguments" in kind, lambda text: {**event, "delta": text})

    def ended_by(self, event: Event) -> Iterator[Key]:
        kind = str(event.get("type"))
        if kind.endswith(".done") and "item_id" in event:
            yield "item", str(event["item_id"])
        elif kind in ("response.completed", "response.incomplete", "response.done"):
            yield ()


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


def _chat_deltas(event: Event, choice: Event) -> Iterator[Delta]:
    index = choice.get("index", 0)
    key, delta = ("choice", str(index)), choice.get("delta")

    def piece(name: str, holder: Any, wrap: Callable[[Event], Event], *place: str) -> Iterator[Delta]:
        def carrying(text: str) -> Event:
            bare = {member: value for member, value in event.items() if member != "usage"}
            return {**bare, "choices": [{"index": index, **wrap({name: text}), "finish_reason": None}]}

        if isinstance(holder, dict) and isinstance(holder.get(name), str):
            yield Delta((*key, name, *place), holder, name, name == "arguments", carrying)

    yield from piece("text", choice, dict)
    if isinstance(delta, dict):
        for name in _CHAT_TEXTS:
            yield from piece(name, delta, lambda inner: {"delta": inner})
        yield from piece("transcript", delta.get("audio"), lambda inner: {"delta": {"audio": inner}})
        yield from piece("arguments", delta.get("function_call"), lambda inner: {"delta": {"function_call": inner}})
        for call in objects_in(delta.get("tool_calls")):

            def in_call(inner: Event, number: Any = call.get("index", 0)) -> Event:  # noqa: B008
                return {"delta": {"tool_calls": [{"index": number, "function": inner}]}}

            yield from piece("arguments", call.get("function"), in_call, str(call.get("index", 0)))
