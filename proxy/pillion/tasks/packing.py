"""A call or an answer as bytes to encrypt: one line of JSON, then the body."""

import json
from collections.abc import Callable
from dataclasses import replace

from pillion.call import Answer, Call, InternalCaller
from pillion.refusal import Code, Refusal
from pillion.wire.headers import Headers
from pillion.wire.mcp import Rpc
from pillion.wire.url import Url


def pack_call(call: Call, body: bytes) -> bytes:
    url = call.url
    head: dict[str, object] = {"method": call.method, "url": [url.scheme, url.host, url.port, url.path, url.query]}
    head |= {
        "claims": call.trail.claims,
        "asks": call.asks,
        "rpc": call.rpc and [call.rpc.envelope, call.rpc.mirrors, call.rpc.endpoint],
    }
    return _pack(head, call.headers, body)


def unpack_call(packed: bytes, caller: InternalCaller) -> Call:
    line, _, body = packed.partition(b"\n")
    head = json.loads(line)
    return Call(
        method=head["method"],
        url=Url(*head["url"]),
        headers=Headers(head["headers"]),
        body=body,
        caller=replace(caller, claims=head["claims"]),
        asks=head["asks"],
        rpc=head["rpc"] and Rpc(*head["rpc"]),
    )


def pack_result(answer: Answer, body: bytes) -> bytes:
    return _pack({"status": answer.status}, answer.headers, body)


def unpack_result(packed: bytes) -> Answer:
    line, _, body = packed.partition(b"\n")
    head = json.loads(line)
    return Answer(head["status"], Headers(head["headers"]), body)


def pack_refusal(refusal: Refusal, redact: Callable[[str], str]) -> str:
    return json.dumps({"code": refusal.code, "detail": redact(refusal.detail), "retryable": refusal.retryable})


def unpack_refusal(packed: str, task_id: str) -> Refusal:
    said = json.loads(packed)
    return Refusal(Code(said["code"]), said["detail"], retryable=said["retryable"], task_id=task_id)


def _pack(head: dict[str, object], headers: Headers, body: bytes) -> bytes:
    return json.dumps({**head, "headers": list(headers.items())}).encode() + b"\n" + body
