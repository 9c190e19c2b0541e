"""A call or a result as bytes to encrypt: one line of JSON, then the body.

These are sealed with the data key, so SQL cannot migrate them. What format 1 stored is upgraded as it is read.
"""

import base64
import json
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

from pillion.core.call import AuditDraft, Call, CallOptions, ResumedTask
from pillion.core.caller import ConversationId, EndUser, Principal
from pillion.core.operation import Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.proxied import McpCapability
from pillion.policy.served import McpToolCapability
from pillion.protocols.git.push import GitPush
from pillion.protocols.grpc.framing import Unframer
from pillion.protocols.grpc.statuses import http_status_in
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.message import McpMessage
from pillion.protocols.mcp.results import McpResponse
from pillion.protocols.served import ServedCall
from pillion.tasks.task import Task
from pillion.wire import exact_json
from pillion.wire.headers import Headers, MediaType, edited
from pillion.wire.url import Url

_FORMAT = 2
Head = dict[str, Any]


def pack_call(call: Permitted) -> bytes:
    operation = call.original
    head: Head = {"claims": call.principal.claims, "options": vars(call.options) | {"is_async": False}}
    head |= {"user": call.principal.user, "conversation": call.principal.conversation}
    if isinstance(operation, ServedCall):
        head |= {"kind": "served", "capability": operation.capability}
    elif isinstance(operation, McpMessage):
        head |= {"kind": "mcp", "url": _parts(operation.url), "envelope": exact_json.dumps(operation.envelope)}
        head |= {"mirrors": operation.mirrors, "endpoint": operation.endpoint}
    elif isinstance(operation, HttpRequest):
        head |= {"kind": "http", "url": _parts(operation.url), "method": operation.method, "http2": operation.is_http2}
    elif isinstance(operation, GitPush):
        head |= {
            "kind": "push",
            "url": _parts(operation.url),
            "values": operation.values,
            "known": operation.known_lines,
        }
        return _pack(head, operation.headers, operation.request)
    else:
        return _pack_grpc(call, head)
    assert isinstance(operation.body, bytes)
    return _pack(head, operation.headers, operation.body)


def _parts(url: Url) -> tuple[object, ...]:
    return url.scheme, url.host, url.port, url.path, url.query


def _pack_grpc(call: Permitted, head: Head) -> bytes:
    from pillion.protocols.grpc.calls import GrpcCall  # protobuf loads with the first gRPC call

    operation = call.original
    assert isinstance(operation, GrpcCall)
    head |= {"kind": "grpc", "url": _parts(operation.url), "is_several": operation.is_several}
    if operation.method and (call.hold_reasons or call.options.callback):  # it is judged or shown again later
        head["descriptors"] = base64.b64encode(zlib.compress(operation.method.descriptor_set)).decode()
    return _pack(head, edited(operation.headers, put={"content-type": operation.media}), operation.as_sent())


def _grpc_call(head: Head, headers: Headers, body: bytes) -> Operation:
    from pillion.protocols.grpc.calls import GrpcCall
    from pillion.wire.descriptors import Descriptors

    request = HttpRequest(method="POST", url=Url(*head["url"]), headers=headers)
    descriptors = Descriptors(zlib.decompress(base64.b64decode(head["descriptors"])) if "descriptors" in head else b"")
    method = descriptors.method("/".join(request.url.segments[-2:]))
    return GrpcCall.of(request, list(Unframer(headers, len(body)).feed(body)), method, is_several=head["is_several"])


def unpack_call(packed: bytes, task: Task) -> Call:
    """Makes the call with which Pillion sends the task."""
    head, body = _unpack(packed)
    head = head if "format" in head else _call_of_format_1(head)
    headers = Headers(head["headers"])
    operation: Operation
    if head["kind"] == "http":
        url, is_http2 = Url(*head["url"]), head.get("http2", False)
        operation = HttpRequest(method=head["method"], url=url, headers=headers, body=body, is_http2=is_http2)
    elif head["kind"] == "push":
        operation = GitPush.of(Url(*head["url"]), headers, body, head["values"], head["known"])
    elif head["kind"] == "grpc":
        operation = _grpc_call(head, headers, body)
    elif head["kind"] == "served":
        operation = ServedCall(
            capability=head["capability"], values=exact_json.loads(body.decode()), headers=headers, body=body
        )
    else:
        operation = McpMessage(
            url=Url(*head["url"]),
            envelope=exact_json.loads(head["envelope"]),
            values=exact_json.loads(body.decode()),
            mirrors=head["mirrors"],
            endpoint=head["endpoint"],
            headers=headers,
            body=body,
        )
    user = EndUser(*head["user"]) if head.get("user") else None
    return Call(
        operation=operation,
        caller=Principal(task.agent, head["claims"], user, ConversationId(*head.get("conversation", ()))),
        options=CallOptions(**head["options"]),
        task=ResumedTask(task.id, task.is_read),
        audit=AuditDraft(task_id=task.id),
    )


def _call_of_format_1(head: Head) -> Head:
    asks = head["asks"] or {}
    options = {
        "callback": asks.get("pillion-callback", ""),
        "user_request": unquote(asks.get("pillion-user-request", "")),
    }
    head = head | {"options": options | {"connector": asks.get("via"), "reflecting_flow": asks.get("reflect as")}}
    if head["rpc"]:
        envelope, mirrors, endpoint = head["rpc"]
        return head | {"kind": "mcp", "envelope": json.dumps(envelope), "mirrors": mirrors, "endpoint": endpoint}
    scheme, _, _, path, _ = head["url"]
    return head | ({"kind": "served", "capability": path[1:]} if scheme == "pillion" else {"kind": "http"})


def pack_result(result: Result, body: bytes) -> bytes:
    head: Head = {"status": result.status, "is_declined": result.is_declined, "is_tool_error": result.is_tool_error}
    head |= (
        {"kind": "mcp", "was_streamed": result.was_streamed} if isinstance(result, McpResponse) else {"kind": "http"}
    )
    if result.trailers:
        head["trailers"] = list(result.trailers().items())
    return _pack(head, result.headers, body)


def unpack_result(packed: bytes, capability: Capability, operation: Operation) -> Result:
    head, body = _unpack(packed)
    if "format" not in head:
        return _result_of_format_1(head["status"], Headers(head["headers"]), body, capability)
    trailers = Headers(head["trailers"]).copy if "trailers" in head else None
    if trailers and MediaType.of(headers := Headers(head["headers"])).is_grpc:
        from pillion.protocols.grpc.calls import GrpcCall, GrpcResponse

        method = operation.method if isinstance(operation, GrpcCall) else None
        return GrpcResponse(http_status_in(trailers()), headers, body, trailers=trailers, method=method)
    kind = partial(McpResponse, was_streamed=head["was_streamed"]) if head["kind"] == "mcp" else HttpResponse
    flags = {name: head[name] for name in ("is_declined", "is_tool_error")}
    return kind(head["status"], Headers(head["headers"]), body, trailers=trailers, **flags)


def _result_of_format_1(status: int, headers: Headers, body: bytes, capability: Capability) -> Result:
    is_from_mcp = isinstance(capability, McpCapability | McpToolCapability)
    if not is_from_mcp or MediaType.of(headers).name != "application/mcp+json":
        return HttpResponse(status, headers, body)
    was_streamed = bool(headers.popall("pillion-streamed", None))
    return McpResponse.of(
        exact_json.loads(body.decode()), 200 if status == 422 else status, headers, was_streamed=was_streamed
    )


def pack_refusal(refusal: Refusal, redact: Callable[[str], str]) -> str:
    return json.dumps({"code": refusal.code, "detail": redact(refusal.detail), "retryable": refusal.retryable})


def unpack_refusal(packed: str, task_id: str) -> Refusal:
    said = json.loads(packed)
    refusal = Refusal(Code(said["code"]), said["detail"], retryable=said["retryable"], task_id=task_id)
    refusal.is_stored = True
    return refusal


def _pack(head: Head, headers: Headers, body: bytes) -> bytes:
    return json.dumps({"format": _FORMAT, **head, "headers": list(headers.items())}).encode() + b"\n" + body


def _unpack(packed: bytes) -> tuple[Head, bytes]:
    line, _, body = packed.partition(b"\n")
    return json.loads(line), body
