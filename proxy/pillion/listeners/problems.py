"""Writes a refusal as an HTTP response: problem+json (RFC 9457), with the headers that SDKs obey."""

import json
import math
from functools import partial

from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.protocols.grpc.statuses import status_of
from pillion.protocols.http.aws import aws_error
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.wire.headers import Headers, MediaType

_LONGEST_AUTOMATIC_WAIT = 60  # one SDK would sleep for an hour if it were told to
_PROXY_ERRORS = {  # RFC 9209 §2.3
    Code.BAD_REQUEST: "http_request_error",
    Code.INTERNAL_ERROR: "proxy_internal_error",
    Code.STORE_UNAVAILABLE: "proxy_internal_error",
    Code.OVERLOADED: "connection_limit_reached",
    Code.UPSTREAM_FAILED: "destination_unavailable",
    Code.UPSTREAM_TIMEOUT: "http_response_timeout",
}


def describe(refusal: Refusal, call_id: str) -> dict[str, object]:
    return {
        "code": refusal.code,
        "detail": refusal.detail,
        "message": refusal.detail,  # the one member that some SDKs show
        "retryable": refusal.retryable,
        "call_id": call_id,
        **({"task_id": refusal.task_id} if refusal.task_id else {}),
    }


def problem(refusal: Refusal, call: Call, *, direct: bool = False) -> Result:
    code, call_id = refusal.code, call.id
    status = 401 if direct and code is Code.UNKNOWN_AGENT else refusal.status
    asked = call.operation.headers
    if MediaType.of(asked).is_grpc and isinstance(call.operation, HttpRequest) and call.operation.is_http2:
        return HttpResponse(
            200, Headers({"content-type": "application/grpc"}), trailers=partial(status_of, refusal, call_id)
        )
    if error := aws_error(asked, code, refusal.detail, call_id):
        media, body = error
    elif asked.get("user-agent", "").startswith("git/"):  # it shows no other type
        media, body = "text/plain; charset=utf-8", f"Pillion: {code}: {refusal.detail} (call {call_id})\n"
    else:
        about = {"type": f"urn:pillion:{code}", "title": code.replace("_", " ").capitalize(), "status": status}
        about |= {"__type": code} if "x-amz-target" in asked else {}  # where AWS's SDKs look for the code
        media, body = "application/problem+json", json.dumps(about | describe(refusal, call_id))
    content = body.encode(errors="replace")
    retry_now = refusal.retryable and (refusal.retry_after or 0) <= _LONGEST_AUTOMATIC_WAIT
    headers = Headers(
        {
            "content-type": media,
            "content-length": str(len(content)),
            "proxy-status": f'pillion; error={_PROXY_ERRORS.get(code, "http_request_denied")}; details="{code}"',
            "x-should-retry": json.dumps(retry_now),
        }
    )
    if "x-amz-date" in asked:
        headers["x-amzn-errortype"] = code
    if refusal.retry_after:
        headers["retry-after"] = str(math.ceil(refusal.retry_after))
    if code is Code.UNKNOWN_AGENT:
        headers["www-authenticate" if direct else "proxy-authenticate"] = (
            f'{"Bearer" if direct else "Basic"} realm="pillion"'
        )
    return HttpResponse(status, headers, content)


def error_event(refusal: Refusal, call_id: str) -> bytes:
    """Builds the last event of a stream that must be cut, in the form that both OpenAI's and Anthropic's SDKs raise."""
    error = {"type": "error", "error": {"type": refusal.code, **describe(refusal, call_id)}}
    return f"event: error\ndata: {json.dumps(error)}\n\n".encode()
