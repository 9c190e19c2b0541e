"""Pillion's own requests to an OAuth or OpenID provider."""

import asyncio
import base64
import hashlib
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from pillion.connectors.connector import Unavailable
from pillion.connectors.forwarder import Forwarder
from pillion.core.caller import EndUser
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF, Timeout
from pillion.policy.connectors import OAuth, TokenExchange
from pillion.protocols.http.request import HttpRequest
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import USER_AGENT, Headers, retry_after
from pillion.wire.stream import read_whole
from pillion.wire.url import Url

_LONGEST_RESPONSE = 256 * 1024
_MAX_TOKENS = 10_000
_URN = "urn:ietf:params:oauth"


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


class TokenEndpoint:
    """Gets and keeps the tokens of one client: its own, or one for each token of an end user."""

    def __init__(self, config: OAuth, secret: str, forwarder: Forwarder) -> None:
        self._config, self._secret, self._forwarder = config, secret, forwarder
        self._grants: dict[bytes, asyncio.Task[_Grant]] = {}  # by the digest of the user's token
        self._throttled: _Grant | None = None

    async def authorized(
        self, user: EndUser | None, timeout: Timeout, send: Callable[[str], Awaitable[Result]]
    ) -> Result:
        """Calls `send` with a token. Calls at once share one request for it, and its failure too."""
        subject = self._subject_token(user)
        task = self._grants.pop(key := hashlib.sha256(subject.encode()).digest(), None)
        if not task or (task.done() and task.result().until <= time.monotonic()):
            expiry = float(user.claims["exp"]) - time.time() if user and subject else math.inf
            task = asyncio.create_task(self._granted(subject, expiry, timeout))
        self._grants[key] = task
        if len(self._grants) > _MAX_TOKENS:
            del self._grants[next(iter(self._grants))]
        if not (granted := await asyncio.shield(task)).token:
            raise granted.refusal()
        if (reply := await send(granted.token)).status == 401 and self._grants.get(key) is task:
            del self._grants[key]
        return reply

    def _subject_token(self, user: EndUser | None) -> str:
        if not isinstance(self._config, TokenExchange):
            return ""
        if not (user and user.token):
            raise Refusal(
                Code.NOT_ALLOWED, "Nothing was sent: this acts as the end user, and needs Pillion-User-Token."
            )
        if float(user.claims["exp"]) <= time.time():
            raise Refusal(
                Code.NOT_ALLOWED, "Nothing was sent: the user's token has expired. Call again with a new one."
            )
        return user.token

    async def _granted(self, subject: str, longest: float, timeout: Timeout) -> "_Grant":
        if self._throttled and self._throttled.until > time.monotonic():
            return self._throttled
        config = self._config
        form = {"grant_type": "client_credentials", "scope": config.scope, "audience": config.audience}
        if isinstance(config, TokenExchange):
            form |= {"grant_type": f"{_URN}:grant-type:token-exchange", "resource": config.resource}
            form |= {"subject_token": subject, "subject_token_type": f"{_URN}:token-type:{config.subject_token_type}"}
        client, brief = (config.client_id, self._secret), timeout.model_copy(update={"read": min(timeout.read, 10)})
        try:
            said = await grant(
                self._forwarder,
                config.token_url,
                form,
                client,
                secret_in_body=config.send_secret_in == "body",
                timeout=brief,
            )
            token, lifetime = said.get("access_token"), str(said.get("expires_in", 300))
            if not (
                isinstance(token, str) and re.fullmatch("[!-~]+", token) and re.fullmatch(r"\d+(\.\d*)?", lifetime)
            ):
                raise ProviderError("its token endpoint gave no token")
        except ProviderError as error:
            pause = min(error.wait or (5 if error.status == 429 else 1), 3600)
            failed = _Grant("", time.monotonic() + pause, str(error), bool(subject and error.status in (400, 403)))
            self._throttled = failed if error.status == 429 else self._throttled
            return failed
        return _Grant(token, time.monotonic() + min(float(lifetime) - min(30, float(lifetime) / 2), longest))


class _Grant(NamedTuple):
    token: str
    until: float  # a failure is kept for a while too, so that the endpoint is not asked on every call
    failure: str = ""
    is_denied: bool = False

    def refusal(self) -> Refusal:
        detail = f"Nothing was sent: Pillion got no token for this upstream, since {self.failure}."
        if self.is_denied:
            return Refusal(Code.NOT_ALLOWED, detail)
        return Refusal(Code.UPSTREAM_FAILED, detail, retryable=True, retry_after=max(self.until - time.monotonic(), 1))
