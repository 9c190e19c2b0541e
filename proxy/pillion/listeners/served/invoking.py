"""An invocation is the same call through every listener, so the retry guard knows it again through another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pillion.core.call import Call
from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.core.repeating import as_replay
from pillion.core.result import Result
from pillion.listeners.mcp.messages import read_json
from pillion.listeners.options import honouring_async, with_repeat_key
from pillion.listeners.served.catalogue import Tool, tool_for
from pillion.pipeline import Pipeline
from pillion.protocols.http.response import Receipt
from pillion.protocols.mcp.results import McpResponse
from pillion.protocols.served import ServedCall
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.values import replace

_PASSED_ON = ("idempotency-key", "prefer")
_POINTERS = ("location", "link")  # to what was created, and to the next page
_PASSED_BACK = ("pillion-replayed", "retry-after", *_POINTERS)


@dataclass(frozen=True)
class InvokeResult:
    status: int
    result: Any
    headers: dict[str, str]
    is_tool_result: bool
    on_delivered: Callable[[], None] | None
    is_receipt: bool
    task_id: str | None
    wrote_nothing: bool

    @property
    def pointers(self) -> dict[str, str]:
        """The headers that belong with the result, since a model is shown no header."""
        return {name: self.headers[name] for name in _POINTERS if name in self.headers and not self.is_receipt}

    def as_tool_result(self) -> dict[str, Any]:
        result = self._as_tool_result()
        if pointers := [{"type": "text", "text": f"{name.title()}: {each}"} for name, each in self.pointers.items()]:
            result["content"] = [*result["content"], *pointers]
        return as_replay(result, self.task_id) if "pillion-replayed" in self.headers else result

    def _as_tool_result(self) -> dict[str, Any]:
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
        return await read_json(call, pipeline.policy.config.max_body) if call.operation.body else {}


async def as_invocation(pipeline: Pipeline, call: Call, name: str, payload: Any) -> Call:
    """Makes the call to a served capability that a payload stands for."""
    headers = {key: call.operation.headers[key] for key in _PASSED_ON if key in call.operation.headers}
    try:
        if not isinstance(payload, dict):
            raise Unreadable("it must be a JSON object of arguments")
        options = with_repeat_key(call.options, payload)
        operation = ServedCall.of(name, await _without_omitted(pipeline, call, name, payload), headers)
    except Unreadable as error:
        fault = Refusal(Code.BAD_ARGUMENTS, f"The payload cannot be read: {error}.")
        return replace(call.doing(ServedCall.of(name, {})), fault=fault)
    return honouring_async(call.doing(operation, options))


async def invoke(pipeline: Pipeline, call: Call, name: str, payload: Any) -> InvokeResult:
    return await outcome_of(await pipeline.handle(await as_invocation(pipeline, call, name, payload)), pipeline)


async def outcome_of(reply: Result, pipeline: Pipeline) -> InvokeResult:

    with unreadable_as(Code.UPSTREAM_FAILED, "The call was made, and its response cannot be shown"):
        result = await reply.document(pipeline.policy.config.max_body)
    is_receipt = isinstance(reply, Receipt)
    names = (*_PASSED_BACK, "preference-applied") if is_receipt else _PASSED_BACK
    headers = {name: ", ".join(reply.headers.getall(name)) for name in names if name in reply.headers}
    is_tool_result = isinstance(reply, McpResponse) and reply.status < 300
    return InvokeResult(
        reply.status,
        result,
        headers,
        is_tool_result,
        reply.on_delivered,
        is_receipt,
        reply.task_id,
        reply.wrote_nothing,
    )


async def _without_omitted(pipeline: Pipeline, call: Call, name: str, payload: dict[str, Any]) -> dict[str, Any]:
    """Drops optional arguments that are null.

    Dify and models in strict mode send null for an optional argument that they leave out.
    """
    if None not in payload.values() or isinstance(payload, exact_json.Ambiguous):
        return payload
    if not (tool := await held_tool(pipeline, call, name)):
        return payload
    optional = tool.schema["properties"].keys() - set(tool.schema.get("required", ()))
    return {key: value for key, value in payload.items() if value is not None or key not in optional}


async def held_tool(pipeline: Pipeline, call: Call, name: str) -> Tool | None:
    with suppress(Refusal):
        if (rule := pipeline.policy.capabilities.get(name)) and pipeline.identities.agent(call.caller).holds(rule):
            return await tool_for(pipeline, rule)
    return None
