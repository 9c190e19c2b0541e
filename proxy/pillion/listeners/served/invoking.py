"""An invocation is the same call through every door, so the retry guard knows it again through another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pillion.call import Answer, Call
from pillion.guards.guard import unreadable_as
from pillion.listeners.mcp.messages import read_json
from pillion.listeners.served.catalogue import tool_for
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.codings import decoded
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.mcp import MEDIA_TYPE
from pillion.wire.repeats import as_idempotency_key
from pillion.wire.stream import read_whole

_PASSED_ON = ("idempotency-key", "prefer")
_PASSED_BACK = ("pillion-replayed", "retry-after")


@dataclass(frozen=True)
class Outcome:
    status: int
    result: Any
    headers: dict[str, str]
    is_tool_result: bool
    on_delivered: Callable[[], None] | None
    is_receipt: bool

    def as_tool_result(self) -> dict[str, Any]:
        if self.is_tool_result:
            return dict(self.result)
        text = self.result if isinstance(self.result, str) else exact_json.dumps(self.result)
        if self.status >= 300:
            return {
                "content": [{"type": "text", "text": f"Failed with the status {self.status}: {text}"}],
                "isError": True,
            }
        structured = self.result if isinstance(self.result, dict) else {"result": self.result}
        return {"content": [{"type": "text", "text": text}], "structuredContent": structured, "isError": False}


async def read_payload(pipeline: Pipeline, call: Call) -> Any:
    pipeline.identities.agent(call.caller)  # a stranger's body is not read
    with unreadable_as(Code.BAD_REQUEST, "The body must be a JSON object"):
        return await read_json(call, pipeline.policy.config.max_body) if call.body else {}


async def as_invocation(pipeline: Pipeline, call: Call, name: str, payload: Any) -> Call:
    if not isinstance(payload, dict):
        return replace(
            call, body=b"", fault=Refusal(Code.BAD_ARGUMENTS, "The payload must be a JSON object of arguments.")
        )
    call = replace(call, headers=as_idempotency_key(payload, call.headers))
    try:
        body = exact_json.dumps(await _without_omitted(pipeline, call, name, payload)).encode()
    except Unreadable as error:
        return replace(call, body=b"", fault=Refusal(Code.BAD_ARGUMENTS, f"The payload cannot be read: {error}."))
    headers = Headers(
        {"content-type": "application/json", **{key: call.headers[key] for key in _PASSED_ON if key in call.headers}}
    )
    return replace(call, method="POST", url=Call.url_of(name), headers=headers, body=body)


async def invoke(pipeline: Pipeline, call: Call, name: str, payload: Any) -> Outcome:
    return await outcome_of(await pipeline.handle(await as_invocation(pipeline, call, name, payload)), pipeline)


async def outcome_of(answer: Answer, pipeline: Pipeline) -> Outcome:
    limit = pipeline.policy.config.max_body
    with unreadable_as(Code.UPSTREAM_FAILED, "The call was made, and its answer cannot be shown"):
        result = as_document(answer.headers, decoded(answer.headers, await read_whole(answer.body, limit), limit))
    is_message = MediaType.of(answer.headers).name == MEDIA_TYPE
    headers = {name: answer.headers[name] for name in _PASSED_BACK if name in answer.headers}
    headers |= {name: answer.headers[name] for name in ("location", "preference-applied") if answer.is_receipt}
    result = result.get("result", result) if is_message else result
    return Outcome(
        answer.status, result, headers, is_message and answer.status < 300, answer.on_delivered, answer.is_receipt
    )


async def _without_omitted(pipeline: Pipeline, call: Call, name: str, payload: dict[str, Any]) -> dict[str, Any]:
    """Dify and models in strict mode send null for an optional argument that they leave out."""
    rule = pipeline.policy.capabilities.get(name)
    if not rule or None not in payload.values() or isinstance(payload, exact_json.Ambiguous):
        return payload
    with suppress(Refusal):
        if pipeline.identities.agent(call.caller).holds(rule) and (tool := await tool_for(pipeline, rule)):
            optional = tool.schema["properties"].keys() - set(tool.schema.get("required", ()))
            return {key: value for key, value in payload.items() if value is not None or key not in optional}
    return payload
