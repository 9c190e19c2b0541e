"""Takes `Prefer: respond-async` for Pillion itself, and holds a callback's address against the rules."""

from dataclasses import replace

from pillion.guards.guard import Permitted, unreadable_as
from pillion.policy.patterns import UrlPattern
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.headers import edited, preferences
from pillion.wire.stream import read_whole
from pillion.wire.url import Url

CALLBACK = "pillion-callback"


async def deferred(call: Permitted, policy: Policy) -> Permitted:
    """MCP and WebSocket clients could not read a receipt, so their wish is not honoured."""
    if call.asked(CALLBACK):
        callback_of(call, policy)
    if "respond-async" not in preferences(call.headers) or call.capability.match.is_mcp or call.trail.judged:
        return call
    with unreadable_as(Code.BAD_REQUEST, "An async call must be kept whole, and cannot be"):
        body = call.trail.body = await read_whole(call.body, policy.config.max_body)
    others = [
        item for item in ",".join(call.headers.getall("prefer")).split(",") if "respond-async" not in item.lower()
    ]
    headers = edited(call.headers, drop=["prefer"], put={"prefer": ",".join(others).strip()} if others else None)
    original = replace(call.original, body=body, headers=headers)
    return replace(call, body=body, headers=headers, original=original, is_async=True)


def callback_of(call: Permitted, policy: Policy) -> tuple[Url, UrlPattern]:
    with unreadable_as(Code.BAD_REQUEST, "Pillion-Callback is not a usable URL"):
        url = Url.parse(call.asked(CALLBACK) or "")
    pattern = call.capability.callback and call.capability.callback.pattern_for(url)
    if not pattern or policy.matcher.denial("POST", url):
        raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {call.capability.name} allows no callback to this URL.")
    return url, pattern
