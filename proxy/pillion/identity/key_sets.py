"""Issuers' public keys. They outlive a reload, and the last good set serves while its issuer is out of reach."""

import asyncio
import json
import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any

from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.policy.issuers import Issuer
from pillion.policy.secrets import Secrets
from pillion.protocols.http.request import HttpRequest
from pillion.wire.headers import USER_AGENT, Headers
from pillion.wire.stream import read_whole

_LONGEST = 1024 * 1024
_SPACING = 1  # between fetches, however many tokens name an unknown key
_RETRY = 10

logger = logging.getLogger(__name__)


@dataclass
class KeySet:
    keys: list[dict[str, Any]] = field(default_factory=list)
    tried: float = -math.inf
    is_failing: bool = False
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)

    def named(self, key_id: object) -> list[dict[str, Any]]:
        return [key for key in self.keys if key_id is None or key.get("kid") == key_id]


class KeySets:
    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self._sets: dict[object, KeySet] = {}

    def of(self, issuer: Issuer) -> KeySet:
        source = issuer.jwks_url or issuer.jwks_file
        return self._sets.get(source) or self._sets.setdefault(source, KeySet())

    async def refresh_if_due(self, issuer: Issuer, secrets: Secrets) -> None:
        known = self.of(issuer)
        if time.monotonic() - known.tried > min(issuer.refresh, _RETRY if known.is_failing else math.inf):
            await self.refresh(issuer, secrets)

    async def refresh(self, issuer: Issuer, secrets: Secrets) -> None:
        known, asked = self.of(issuer), time.monotonic()
        async with known.fetching:
            if known.tried >= asked:
                return
            await asyncio.sleep(max(known.tried + _SPACING - time.monotonic(), 0))
            try:
                keys = json.loads(await self._read(issuer, secrets))["keys"]
                known.keys, known.is_failing = [key for key in keys if key.get("use", "sig") == "sig"], False
            except (Refusal, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                if not known.is_failing:
                    cause = error.detail if isinstance(error, Refusal) else type(error).__name__
                    logger.error("an issuer's keys cannot be read", extra={"issuer": issuer.name, "cause": cause})
                known.is_failing = True
            finally:
                known.tried = time.monotonic()

    async def _read(self, issuer: Issuer, secrets: Secrets) -> bytes:
        if not (url := issuer.jwks_url):
            assert issuer.jwks_file
            return issuer.jwks_file.read_bytes()
        headers = Headers({name: each.prefix + secrets.get(each.secret, "") for name, each in issuer.headers.items()})
        headers.setdefault("user-agent", USER_AGENT)
        call = HttpRequest(method="GET", url=url, headers=headers)
        response = await self._forwarder.send(call, Effect.READ, AddressScope.of(url.host), BRIEF)
        body = await read_whole(response.body, _LONGEST)
        if response.status != 200:
            raise Refusal(Code.UPSTREAM_FAILED, f"{url.authority} answered {response.status}")
        return body
