"""Checks the address at which an agent asks to be told that its task has ended."""

from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.guards.permitted import Permitted
from pillion.policy.patterns import UrlPattern
from pillion.policy.policy import Policy
from pillion.wire.url import Url


def callback_of(call: Permitted, policy: Policy) -> tuple[Url, UrlPattern]:
    with unreadable_as(Code.BAD_REQUEST, "Pillion-Callback is not a usable URL"):
        url = Url.parse(call.options.callback)
    pattern = call.capability.callback and call.capability.callback.pattern_for(url)
    if not pattern or policy.matcher.denial("POST", url):
        raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {call.capability.name} allows no callback to this URL.")
    return url, pattern
