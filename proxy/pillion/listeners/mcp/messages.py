"""MCP messages as calls, and refusals as MCP messages. An HTTP error would end the agent's whole session."""

from dataclasses import replace
from typing import Any

from pillion.call import Answer, Call
from pillion.connectors.mcp.streams import messages_in
from pillion.guards.guard import offload_if_large
from pillion.listeners.problems import describe
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.chats import dig
from pillion.wire.codings import decoded
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.events import data_of
from pillion.wire.headers import Headers, MediaType, edited, for_new_body
from pillion.wire.mcp import HeaderMismatch, Message, Rpc
from pillion.wire.repeats import as_idempotency_key
from pillion.wire.stream import read_whole
from pillion.wire.text import unambiguous_text

MAX_BATCH = 100
_REFUSED = -31000  # outside the range that JSON-RPC keeps for itself
_HEADER_MISMATCH, _INVALID_REQUEST = -32020, -32600


class Malformed(Refusal):
    def __init__(self, error: Unreadable, message: Any = None) -> None:
        super().__init__(
            Code.TOO_LARGE if isinstance(error, TooLarge) else Code.BAD_REQUEST,
            f"This MCP message cannot be read: {error}.",
        )
        self.number = _HEADER_MISMATCH if isinstance(error, HeaderMismatch) else _INVALID_REQUEST
        given = message.get("id") if isinstance(message, dict) else None
        self.request_id = given if isinstance(given, str | int) else None


async def read_json(call: Call, limit: int) -> Any:
    body = await read_whole(call.body, limit)
    size = len(body) * (1024 if "content-encoding" in call.headers else 1)
    return await offload_if_large(
        size, lambda: exact_json.loads(unambiguous_text(decoded(call.headers, body, limit), MediaType.of(call.headers)))
    )


def as_call(call: Call, message: Any, endpoint: str | None = None) -> Call:
    try:
        if isinstance(given := dig(message, "params", "arguments"), dict):
            call = replace(call, headers=as_idempotency_key(given, call.headers))
        rpc, arguments = Rpc.split(message, call.headers)
        if "task" in rpc.params:  # its result would be fetched by another method, under another rule
            raise Unreadable("a call cannot be made as an MCP task here; leave out params.task")
        if rpc.method.startswith("tasks/"):
            raise Unreadable("MCP tasks are not supported, since a result would be fetched outside its tool's rule")
    except Unreadable as error:
        return replace(call, body=b"", fault=Malformed(error, message))
    headers = edited(for_new_body(call.headers, arguments), drop=rpc.mirrors, put={"content-type": "application/json"})
    return replace(call, headers=headers, body=arguments, rpc=replace(rpc, endpoint=endpoint))


def result(rpc: Rpc, content: Message) -> Message:
    complete = {"resultType": "complete"} if rpc.is_stateless else {}
    return {"jsonrpc": "2.0", "id": rpc.envelope["id"], "result": complete | content}


def error(request_id: Any, number: int, text: str, data: object = None) -> Message:
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "error": {"code": number, "message": text, **({"data": data} if data else {})},
    }


def refused(call: Call, refusal: Refusal) -> Message:
    about = describe(refusal, call.trail.call_id)
    task = f" (task_id {refusal.task_id})" if refusal.task_id else ""
    text = f"Pillion refused this: {refusal.code}. {refusal.detail}{task}"
    if isinstance(refusal, Malformed):
        return error(refusal.request_id, refusal.number, text, about)
    if call.rpc and call.rpc.method == "tools/call":
        return result(
            call.rpc,
            {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {"pillion/refusal": about}},
        )
    return error(call.rpc.envelope.get("id") if call.rpc else None, _REFUSED, text, about)


def accepted() -> Answer:
    return Answer(202, for_new_body(Headers(), b""))


def responses_in(answer: Answer) -> list[Message]:
    text = answer.body.decode(errors="replace") if isinstance(answer.body, bytes) else ""
    return [each for each in messages_in(data_of(text) if text.startswith("event:") else text) if "jsonrpc" in each]


def batched(answers: list[Answer]) -> Answer:
    def mark_all() -> None:
        for mark in filter(None, (answer.on_delivered for answer in answers)):
            mark()

    responses = [response for answer in answers for response in responses_in(answer)]
    return replace(Answer.of_json(responses) if responses else accepted(), on_delivered=mark_all)
