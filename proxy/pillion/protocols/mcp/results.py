"""What an MCP server gives back: the response to one request, or its own stream of events."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self

from pillion.core.errors import unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.operation import Operation
from pillion.core.result import Result, ResultMask
from pillion.core.visibility import Visibility
from pillion.masking.masker import Masker
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.listings import is_a_listing, visible_part
from pillion.protocols.mcp.masking import mask_event, mask_message
from pillion.protocols.mcp.message import McpMessage, Message
from pillion.wire import exact_json
from pillion.wire.documents import as_document, dig
from pillion.wire.headers import Headers, edited, for_new_body
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import frozen, replace

_NOT_RUN = (-32700, -32600, -32601, -32602)


@frozen
class McpResponse(HttpResponse):
    """Its body is one JSON-RPC response, whether the server sent that as JSON or on a stream."""

    _: KW_ONLY
    was_streamed: bool = False
    request_id: object = None  # that it answers, if that is known without reading it
    parsed: tuple[bytes, Message] | None = None  # a body that it has had, and that body's message

    @classmethod
    def of(
        cls,
        message: Message,
        status: int = 200,
        headers: Headers | None = None,
        *,
        was_streamed: bool = False,
        text: str = "",
    ) -> Self:
        """Makes it of a message, and of the `text` that the message was read from, if there is one."""
        error, result = message.get("error"), message.get("result")
        body = (text or exact_json.dumps(message)).encode()
        return cls(
            status,
            edited(for_new_body(headers or Headers(), body), put={"content-type": "application/json"}),
            body,
            is_declined=dig(result, "resultType") == "input_required" or dig(error, "code") in _NOT_RUN,
            is_tool_error=bool(error or dig(result, "isError")),
            was_streamed=was_streamed,
            request_id=message.get("id"),
            parsed=(body, message),
        )

    @property
    def message(self) -> Message:
        assert isinstance(self.body, bytes)
        return self._message_in(self.body)

    def _message_in(self, body: bytes) -> Message:
        if self.parsed and self.parsed[0] is body:
            return self.parsed[1]
        message: Message = exact_json.loads(body.decode())
        return message

    async def document(self, max_body: int) -> Any:
        return (message := self.message).get("result", message)

    def data_in(self, document: Any) -> Any:
        """Lists the structured content and each text, which is parsed if it is a JSON document."""
        document = dig(document, "result") if dig(document, "taskId") else document
        items = (dig(document, name) for name in ("content", "contents"))
        parts = (part for each in items if isinstance(each, list) for part in each)
        texts = (dig(part, "text") or dig(part, "resource", "text") for part in parts)
        parsed = (as_document(Headers(), text.encode(errors="replace")) for text in texts if isinstance(text, str))
        return [dig(document, "structuredContent"), *parsed]

    def _masked_content(self, masker: Masker, plain: bytes) -> bytes:
        return exact_json.dumps(mask_message(masker, self._message_in(plain))).encode()

    def limited_to(self, visibility: Visibility, operation: Operation) -> Self:
        assert isinstance(operation, McpMessage) and isinstance(self.body, bytes)
        if not (is_a_listing(operation.method) or b'"inputRequests"' in self.body):
            return self
        if not isinstance(result := (message := self.message).get("result"), dict):
            return self
        shown = visible_part(operation.method, result, visibility, is_stateless=operation.is_stateless)
        body = exact_json.dumps({**message, "result": shown}).encode()
        return replace(self, headers=for_new_body(self.headers, body), body=body)


@frozen
class McpEvents(HttpResponse):
    """A server's own stream, with one event in each chunk."""

    async def _masked_stream(self, mask: ResultMask, body: Stream) -> Result:
        async def masked(events: Stream) -> Chunks:
            with unmaskable_as_refusal("The response", mask.retry_advice, sent=True):
                async for event in events:
                    text = await offload_if_large(len(event), partial(mask_event, mask.masker, event.decode()))
                    yield text.encode()

        return replace(self, body=body.through(masked))
