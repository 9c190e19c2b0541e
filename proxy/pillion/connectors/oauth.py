"""Pillion's own requests to an OAuth or OpenID provider."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from pillion.connectors.connector import Unavailable
from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF, Timeout
from pillion.protocols.http.request import HttpRequest
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import USER_AGENT, Headers, retry_after
from pillion.wire.stream import read_whole
from pillion.wire.url import Url

_LONGEST_RESPONSE = 256 * 1024


class ProviderError(Unavailable):
    """Its message has the status and the error's code, and none of the provider's free text."""

    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait


async def document_at(forwarder: Forwarder, url: Url) -> dict[str, Any]:
    return await _ask(forwarder, HttpRequest(method="GET", url=url, headers=_headers()), BRIEF, "its provider")


async def grant(
    forwarder: Forwarder,
    url: Url,
    form: Mapping[str, str | None],
    client: tuple[str, str],
    *,
    secret_in_body: bool = False,
    timeout: Timeout = BRIEF,
) -> dict[str, Any]:
    """Asks a token endpoint for a grant. `client` is an id and a secret, which a public client leaves empty."""
    headers = _headers({"content-type": "application/x-www-form-urlencoded"})
    if secret_in_body or not client[1]:
        form = {**form, "client_id": client[0], "client_secret": client[1]}
    else:  # RFC 6749 §2.3.1
        headers["authorization"] = "Basic " + base64.b64encode(":".join(map(quote_plus, client)).encode()).decode()
    body = urlencode({name: value for name, value in form.items() if value}).encode()
    request = HttpRequest(method="POST", url=url, headers=headers, body=body)
    return await _ask(forwarder, request, timeout, "its token endpoint")


def _headers(more: Mapping[str, str] | None = None) -> Headers:
    return Headers({"accept": "application/json", "user-agent": USER_AGENT, **(more or {})})


async def _ask(forwarder: Forwarder, request: HttpRequest, timeout: Timeout, whom: str) -> dict[str, Any]:
    try:
        response = await forwarder.send(request, Effect.READ, AddressScope.of(request.url.host), timeout)
        text = (await read_whole(response.body, _LONGEST_RESPONSE)).decode(errors="replace")
    except (Refusal, Unreadable):
        raise ProviderError(f"{whom} did not answer") from None
    said = document if exact_json.is_json(text) and isinstance(document := exact_json.loads(text), dict) else {}
    if response.status >= 300 or "error" in said or not said:
        code = f" ({said['error']})" if re.fullmatch(r"[a-z_]{1,40}", str(said.get("error", ""))) else ""
        raise ProviderError(f"{whom} answered {response.status}{code}", response.status, retry_after(response.headers))
    return said
