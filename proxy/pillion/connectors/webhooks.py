"""Requests that Pillion makes of its own accord, signed as Standard Webhooks are."""

import base64
import hmac
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.protocols.http.request import HttpRequest
from pillion.wire.headers import USER_AGENT, Headers, retry_after
from pillion.wire.stream import discard, read_whole
from pillion.wire.url import Url

_LONGEST_RESPONSE = 4096
_ERROR_CODES = {"errcode": "errmsg", "code": "msg"}  # DingTalk and WeCom, and Feishu: a code, and its message


class NotDelivered(NamedTuple):
    cause: str
    wait: float = 0  # as the receiver asked


def posting(url: Url, body: bytes, headers: Mapping[str, str] | None = None) -> HttpRequest:
    own = {"content-type": "application/json", "user-agent": USER_AGENT}
    return HttpRequest(method="POST", url=url, headers=Headers({**own, **(headers or {})}), body=body)


def signed(url: Url, secret: str, message_id: str, body: bytes) -> HttpRequest:
    key, now = secret.encode(), str(int(time.time()))
    with suppress(ValueError):
        key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else key
    signature = base64.b64encode(hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    return posting(url, body, headers)


async def deliver(forwarder: Forwarder, call: HttpRequest, reach: AddressScope) -> NotDelivered | None:
    try:
        response = await forwarder.send(call, Effect.READ, reach, BRIEF)
    except Refusal as refusal:
        return NotDelivered(refusal.code)
    said = None
    with suppress(Refusal, ValueError, RecursionError):
        said = json.loads(await read_whole(response.body, _LONGEST_RESPONSE))
    await discard(response.body)
    if response.status >= 300:
        return NotDelivered(f"status {response.status}", retry_after(response.headers) or 0)
    for key, message in _ERROR_CODES.items() if isinstance(said, dict) else ():  # they report failure with a 200
        if said and message in said and type(code := said.get(key)) is int and code not in (0, 200):
            return NotDelivered(f"{key} {code}")
    return None
