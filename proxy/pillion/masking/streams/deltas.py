"""Where a model's streamed events carry pieces of one text: OpenAI's chat, Responses and Realtime, and Anthropic's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]
Key = tuple[str, ...]

_CHAT_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_ANTHROPIC_TEXTS = {"text_delta": "text", "input_json_delta": "partial_json"}


@dataclass(frozen=True, slots=True)
class Delta:
    """The piece is `holder[name]`. `carrying` makes an event for text that is left over when the whole has ended."""

    key: Key
    holder: dict[str, Any]
    name: str
    is_json: bool
    carrying: Callable[[str], Event]


def deltas_in(event: Event) -> Iterator[Delta]:
    kind, delta = str(event.get("type")), event.get("delta")
    for choice in _objects(event.get("choices")):
        yield from _chat_deltas(event, choice)
    if kind == "content_block_delta" and isinstance(delta, dict):
        name = _ANTHROPIC_TEXTS.get(str(delta.get("type")), "")
        if isinstance(delta.get(name), str):
            key = "block", str(event.get("index"))
            yield Delta(key, delta, name, name != "text", lambda text: {**event, "delta": {**delta, name: text}})
    elif kind.endswith(".delta") and isinstance(delta, str) and not kind.endswith("audio.delta"):
        place = (str(event.get(name)) for name in ("item_id", "content_index", "summary_index", "type"))
        yield Delta(("item", *place), event, "delta", "arguments" in kind, lambda text: {**event, "delta": text})


def ended_by(event: Event) -> Iterator[Key]:
    """The beginnings of the keys whose texts this event ends."""
    kind = str(event.get("type"))
    for choice in _objects(event.get("choices")):
        if choice.get("finish_reason"):
            yield "choice", str(choice.get("index", 0))
    if kind == "content_block_stop":
        yield "block", str(event.get("index"))
    elif kind.endswith(".done") and "item_id" in event:
        yield "item", str(event["item_id"])
    elif kind in ("message_delta", "message_stop", "response.completed", "response.incomplete", "response.done"):
        yield ()


def drop_logprobs(event: Event) -> bool:
    """They spell the text out again, token by token."""
    holders = [holder for holder in (event, *_objects(event.get("choices"))) if holder.get("logprobs")]
    for holder in holders:
        holder["logprobs"] = [] if isinstance(holder["logprobs"], list) else None
    return bool(holders)


def _objects(value: Any) -> list[Event]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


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
        for call in _objects(delta.get("tool_calls")):

            def in_call(inner: Event, number: Any = call.get("index", 0)) -> Event:  # noqa: B008
                return {"delta": {"tool_calls": [{"index": number, "function": inner}]}}

            yield from piece("arguments", call.get("function"), in_call, str(call.get("index", 0)))
