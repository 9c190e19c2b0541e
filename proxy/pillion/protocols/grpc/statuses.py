"""gRPC's status codes, and what they mean in HTTP's terms."""

import json
from urllib.parse import quote

from pillion.core.refusal import Code, Refusal
from pillion.wire.headers import Headers

_NAMES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS "
    "UNAUTHENTICATED"
).split()
_FOR_A_REFUSAL = {
    400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 407: "UNAUTHENTICATED", 409: "ALREADY_EXISTS",
    413: "OUT_OF_RANGE", 422: "INVALID_ARGUMENT", 428: "FAILED_PRECONDITION", 429: "RESOURCE_EXHAUSTED",
    504: "DEADLINE_EXCEEDED",
}  # fmt: skip
# After any other status a write may have run. So it may after RESOURCE_EXHAUSTED, which a large response also causes.
_AS_HTTP = {
    "OK": 200, "INVALID_ARGUMENT": 400, "FAILED_PRECONDITION": 400, "OUT_OF_RANGE": 400, "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "UNIMPLEMENTED": 404, "ALREADY_EXISTS": 409, "ABORTED": 409,
    "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}  # fmt: skip
_BY_NUMBER = {str(number): name for number, name in enumerate(_NAMES)}


def status_name(status: int, *, otherwise: str) -> str:
    return _FOR_A_REFUSAL.get(status, otherwise)


def name_for(refusal: Refusal) -> str:
    status = 400 if refusal.code is Code.BAD_ARGUMENTS else refusal.status
    return status_name(status, otherwise="UNAVAILABLE" if refusal.retryable else "INTERNAL")


def about_a_refusal(refusal: Refusal) -> dict[str, str]:
    about = {"pillion-code": refusal.code.value, "pillion-retryable": json.dumps(refusal.retryable)}
    return about | ({"pillion-task-id": refusal.task_id} if refusal.task_id else {})


def status_of(refusal: Refusal, call_id: str) -> Headers:
    """Writes a refusal as the trailers that end a call."""
    said = f"{refusal.code}: {refusal.detail[:1500]}" + f" (task {refusal.task_id})" * bool(refusal.task_id)
    status = {"grpc-status": str(_NAMES.index(name_for(refusal))), "grpc-message": as_message(said)}
    return Headers(status | about_a_refusal(refusal) | {"pillion-call-id": call_id})


def as_message(text: str) -> str:
    return quote(text.strip(), safe=" !\"#$&'()*+,/:;<=>?@[]^`{|}", errors="replace")


def http_status_in(trailers: Headers) -> int:
    return _AS_HTTP.get(_BY_NUMBER.get(trailers.get("grpc-status", ""), ""), 500)
