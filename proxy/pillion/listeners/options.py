"""Reads what a caller's headers ask of Pillion itself."""

import dataclasses
import re
from urllib.parse import unquote

from pillion.core.call import NO_OPTIONS, Call, CallOptions
from pillion.core.caller import Assertions, Credentials
from pillion.core.repeating import take_repeat_key
from pillion.wire.headers import Headers, bearer_token, edited, preferences
from pillion.wire.values import replace

_HEADERS = ("idempotency-key", "pillion-callback", "pillion-user-request")
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_ASSERTIONS = ("pillion-conversation", "pillion-user", "pillion-user-token")


def options_in(headers: Headers) -> CallOptions:
    if not any(map(headers.__contains__, _HEADERS)):
        return NO_OPTIONS
    return CallOptions(
        idempotency_key=headers.get("idempotency-key", "").strip('"'),
        callback=headers.get("pillion-callback", ""),
        # Many clients send only ASCII, so it may be percent-encoded.
        user_request=unquote("\n".join(headers.getall("pillion-user-request", ()))).strip(),
    )


def note_trace_context(call: Call, traceparent: object) -> None:
    """Keeps a valid W3C `traceparent` in the call's audit record, from which its span is exported."""
    if isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent):
        call.audit.notes["traceparent"] = traceparent


def asserting(caller: Credentials, headers: Headers) -> Credentials:
    """Adds what headers say about the conversation and the end user. They override what the credentials carry."""
    if not any(map(headers.__contains__, _ASSERTIONS)):
        return caller
    # A header that is given twice gets a line break, which no id may have.
    conversation, user, token = ("\n".join(headers.getall(name)) if name in headers else None for name in _ASSERTIONS)
    said = Assertions(conversation, user, user_token=token and (bearer_token(token) or token))
    return dataclasses.replace(caller, assertions=said.over(caller.assertions))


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
