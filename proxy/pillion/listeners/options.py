"""Reads what a caller's headers ask of Pillion itself."""

from urllib.parse import unquote

from pillion.core.call import NO_OPTIONS, Call, CallOptions
from pillion.core.repeating import take_repeat_key
from pillion.wire.headers import Headers, edited, preferences
from pillion.wire.values import replace

_HEADERS = ("idempotency-key", "pillion-callback", "pillion-user-request")


def options_in(headers: Headers) -> CallOptions:
    if not any(map(headers.__contains__, _HEADERS)):
        return NO_OPTIONS
    return CallOptions(
        idempotency_key=headers.get("idempotency-key", "").strip('"'),
        callback=headers.get("pillion-callback", ""),
        user_request=unquote(headers.get("pillion-user-request", "")).strip(),  # many clients send only ASCII
    )


def honouring_async(call: Call) -> Call:
    """Takes `Prefer: respond-async` for Pillion itself, where the client can read a receipt."""
    headers = call.operation.headers
    if "prefer" not in headers or "respond-async" not in preferences(headers):
        return call
    others = [item for item in ",".join(headers.getall("prefer")).split(",") if "respond-async" not in item.lower()]
    headers = edited(headers, drop=["prefer"], put={"prefer": ",".join(others).strip()} if others else None)
    return replace(call, operation=call.operation.with_headers(headers), options=replace(call.options, is_async=True))


def with_repeat_key(options: CallOptions, arguments: object) -> CallOptions:
    """Takes the argument with which a model repeats a call on purpose."""
    return replace(options, idempotency_key=key) if (key := take_repeat_key(arguments)) else options
