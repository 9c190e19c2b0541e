"""Requests that Pillion makes of its own accord, signed as Standard Webhooks are."""

import base64
import hmac
import time
from contextlib import suppress

from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.protocols.http.request import HttpRequest
from pillion.wire.headers import Headers
from pillion.wire.stream import discard
from pillion.wire.url import Url


def signed(url: Url, secret: str, message_id: str, body: bytes) -> HttpRequest:
    key, now = secret.encode(), str(int(time.time()))
    with suppress(ValueError):
        key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else key
    signature = base64.b64encode(hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"content-type": "application/json", "webhook-id": message_id, "webhook-timestamp": now}
    return HttpRequest(
        method="POST", url=url, headers=Headers(headers | {"webhook-signature": f"v1,{signature}"}), body=body
    )


async def delivered(forwarder: Forwarder, call: HttpRequest, reach: AddressScope) -> bool:
    with suppress(Refusal):
        await discard((response := await forwarder.send(call, Effect.READ, reach, BRIEF)).body)
        return response.status < 300
    return False
