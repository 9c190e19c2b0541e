"""MCP messages as calls, and refusals as MCP messages. An HTTP error would end the agent's whole session."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from pillion.connectors.mcp.streams import messages_in
from pillion.core.call import AuditDraft, Call, Disconnect
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.options import note_trace_context, with_repeat_key
from pillion.listeners.problems import describe
from pillion.listeners.requests import HttpCall
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.message import HeaderMismatch, McpMessage, Message
from pillion.wire import exact_json
from pillion.wire.codings import decoded, room_to_decode
from pillion.wire.documents import dig
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.events import data_of
from pillion.wire.headers import Headers, MediaType, for_new_body
from pillion.wire.stream import read_whole
from pillion.wire.text import unambiguous_text
from pillion.wire.values import replace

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
    headers, body = call.operation.headers, await read_whole(call.operation.body, limit)
    size = await room_to_decode(headers, body, limit)
    return await offload_if_large(
        size, lambda: exact_json.loads(unambiguous_text(decoded(headers, body, limit), MediaType.of(headers)))
    )


def as_call(call: HttpCall, message: Any, endpoint: str | None = None) -> Call:
    """Makes a call of one message in a request."""
    note_trace_context(call, dig(message, "params", "_meta", "traceparent"))
    options = with_repeat_key(call.options, dig(message, "params", "arguments"))
    try:
        return call.doing(McpMessage.parse(message, call.operation.url, call.operation.headers, endpoint), options)
    except Unreadable as error:
        return malformed(call, error, message)


def malformed(call: HttpCall, error: Unreadable, message: Any = None) -> Call:
    return replace(call.doing(replace(call.operation, body=b"")), fault=Malformed(error, message))


async def calls_in(call: HttpCall, limit: int, endpoint: str | None = None) -> tuple[list[Call], bool]:
    """Reads a POST as one call for each message, and says whether they came as a batch. The first has its id."""
    try:
        if not isinstance(parsed := await read_json(call, limit), list):
            return [as_call(call, parsed, endpoint)], False
        if not 0 < len(parsed) <= MAX_BATCH:
            raise Unreadable(f"a batch holds 1 to {MAX_BATCH} messages")
    except Unreadable as error:
        return [malformed(call, error)], False
    call.disconnect.is_survived = True
    each_own = (replace(call, audit=AuditDraft() if n else call.audit, disconnect=Disconnect()) for n in count())
    return [as_call(own, message, endpoint) for own, message in zip(each_own, parsed, strict=False)], True


def message_of(call: Call) -> McpMessage | None:
    return call.operation if isinstance(call.operation, McpMessage) else None


def answering(call: Call, refusal: Refusal) -> Result:
    """Answers a refused request inside the protocol. Raises the refusal if the message was not a request."""
    if not isinstance(refusal, Malformed) and not ((message := message_of(call)) and message.is_request):
        raise refusal
    return HttpResponse.of_json(refused(call, refusal), refusal.status if isinstance(refusal, Malformed) else 200)


def result(rpc: McpMessage, content: Message) -> Message:
    complete = {"resultType": "complete"} if rpc.is_stateless else {}
    return {"jsonrpc": "2.0", "id": rpc.envelope["id"], "result": complete | content}


def error(request_id: Any, number: int, text: str, data: object = None) -> Message:
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "error": {"code": number, "message": text, **({"data": data} if data else {})},
    }


def refused(call: Call, refusal: Refusal) -> Message:
    about = describe(refusal, call.id)
    task = f" (task_id {refusal.task_id})" if refusal.task_id else ""
    text = f"Pillion refused this: {refusal.code}. {refusal.detail}{task}"
    if isinstance(refusal, Malformed):
        return error(refusal.request_id, refusal.number, text, about)
    if (message := message_of(call)) and message.method == "tools/call" and "task" not in message.params:
        return result(
            message,
            {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {"pillion/refusal": about}},
        )
    return error(message.envelope.get("id") if message else None, _REFUSED, text, about)


def accepted() -> Result:
    return HttpResponse(202, for_new_body(Headers(), b""))


def responses_in(reply: Result) -> list[Message]:
    text = reply.body.decode(errors="replace") if isinstance(reply.body, bytes) else ""
    return [each for each in messages_in(data_of(text) if text.startswith("event:") else text) if "jsonrpc" in each]


async def batched(calls: list[Call], serve: Callable[[Call], Awaitable[Result]]) -> Result:
    """Serves the calls of a batch in turn, and joins their responses."""
    replies = [await serve(call) for call in calls]

    def mark_all() -> None:
        for mark in filter(None, (reply.on_delivered for reply in replies)):
            mark()

    responses = [response for reply in replies for response in responses_in(reply)]
    return replace(HttpResponse.of_json(responses) if responses else accepted(), on_delivered=mark_all)
