"""Bearer tokens for an upstream: signed by Pillion for each call, or fetched with OAuth client credentials."""

import asyncio
import base64
import time
from urllib.parse import quote_plus, urlencode

from pillion.connectors.connector import Caller, Unavailable
from pillion.connectors.kinds import ConnectorContext
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import Timeout
from pillion.policy.connectors import Jwt, OAuth
from pillion.protocols.http.request import HttpRequest
from pillion.wire import exact_json
from pillion.wire.headers import Headers
from pillion.wire.stream import read_whole

_LONGEST_RESPONSE = 256 * 1024


def signed_for(caller: Caller, config: Jwt, key: str) -> str:
    import jwt

    now = int(time.time())
    claims = {"iss": config.issuer, "sub": caller.agent, "roles": caller.roles, "jti": caller.call_id}
    times = {"iat": now, "exp": now + round(config.lifetime)}
    try:
        return jwt.encode(
            claims | times | ({"aud": config.audience} if config.audience else {}),
            key,
            config.algorithm,
            {"kid": config.key_id} if config.key_id else None,
        )
    except (jwt.PyJWTError, ValueError, TypeError):
        raise Unavailable(f"Pillion's key for it is not one for {config.algorithm}") from None


class ClientCredentials:
    def __init__(self, config: OAuth, context: ConnectorContext) -> None:
        self._config, self._context = config, context
        self._token, self._good_until = "", 0.0
        self._fetching = asyncio.Lock()

    async def token(self, timeout: Timeout) -> str:
        async with self._fetching:
            if time.monotonic() >= self._good_until:
                try:
                    self._token, lifetime = await self._fetch(timeout)
                except (Refusal, ValueError, LookupError, TypeError):
                    raise Unavailable("its token endpoint gave no token") from None
                self._good_until = time.monotonic() + lifetime - min(30, lifetime / 2)
            return self._token

    def forget(self) -> None:
        self._good_until = 0

    async def _fetch(self, timeout: Timeout) -> tuple[str, float]:
        config, secret = self._config, self._context.secret(self._config, "client_secret")
        form = {"grant_type": "client_credentials", "scope": config.scope, "audience": config.audience}
        headers = Headers({"content-type": "application/x-www-form-urlencoded", "accept": "application/json"})
        if config.send_secret_in == "body":
            form |= {"client_id": config.client_id, "client_secret": secret}
        else:  # RFC 6749 §2.3.1
            headers["authorization"] = (
                "Basic " + base64.b64encode(f"{quote_plus(config.client_id)}:{quote_plus(secret)}".encode()).decode()
            )
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        call = HttpRequest(method="POST", url=config.token_url, headers=headers, body=body)
        response = await self._context.forwarder.send(
            call, Effect.READ, AddressScope.of(config.token_url.host), timeout
        )
        granted = exact_json.loads((await read_whole(response.body, _LONGEST_RESPONSE)).decode())
        if not str(granted["access_token"]).isprintable():
            raise ValueError
        return str(granted["access_token"]), float(granted.get("expires_in", 300))
