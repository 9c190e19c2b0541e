"""Refuses a tool whose description or schema is no longer the one that its rule pinned."""

import logging
import os
import time
from dataclasses import replace
from typing import Any

from pillion.call import Answer, Effect
from pillion.guards.guard import GuardContext, Handler, Permitted
from pillion.guards.stateful import Services, StatefulGuard
from pillion.policy.capability import Capability
from pillion.policy.mcp_rules import pin_of
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.documents import as_document
from pillion.wire.headers import edited
from pillion.wire.mcp import Rpc

_TRUSTED_FOR = 1.0  # seconds
_MAX_PAGES = 100

logger = logging.getLogger(__name__)


def is_as_pinned(capability: Capability, tool: dict[str, Any] | None, services: Services) -> bool:
    now = pin_of(tool) if tool else None
    if capability.pin in (None, now):
        return True
    logger.error("a pinned tool has changed, and is withheld", extra={"capability": capability.name, "pin": now})
    services.lasting.metrics.withheld.labels(capability.name).inc()
    return False


class PinGuard(StatefulGuard):
    name = "pin"

    def __init__(self, setting: GuardContext, onward: Handler, services: Services) -> None:
        super().__init__(setting, onward, services)
        self._trusted_until = 0.0

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.pin)

    async def __call__(self, call: Permitted) -> Answer:
        if call.effect is Effect.WRITE or time.monotonic() > self._trusted_until:
            if not is_as_pinned(call.capability, await self._definition(call), self._services):
                detail = "Nothing was sent: this tool is not as its rule pinned it, and is withheld for review."
                raise Refusal(Code.NOT_ALLOWED, detail)
            self._trusted_until = time.monotonic() + _TRUSTED_FOR
        return await self._next(call)

    async def _definition(self, call: Permitted) -> dict[str, Any] | None:
        try:
            if call.rpc:
                return await self._listed(call, call.rpc)
            offer = await self._lasting.hub.offer_for(call.capability, fresh=True)
            return offer.definition if offer else None
        except Refusal as refusal:
            raise Refusal(
                refusal.code, "Nothing was sent: the tool's server did not list it.", retryable=True
            ) from None

    async def _listed(self, call: Permitted, rpc: Rpc) -> dict[str, Any] | None:
        params = {"_meta": rpc.meta} if rpc.is_stateless else {}
        headers = edited(call.headers, drop=["mcp-name"], put={"mcp-method": "tools/list"})
        for _ in range(_MAX_PAGES):
            asking = {
                "jsonrpc": "2.0",
                "id": f"pillion-{os.urandom(8).hex()}",
                "method": "tools/list",
                "params": params,
            }
            answer = await self._next(replace(call, rpc=Rpc(asking, {}, rpc.endpoint), headers=headers, aside=None))
            response = as_document(answer.headers, answer.body) if isinstance(answer.body, bytes) else None
            if not isinstance(response, dict) or not isinstance(page := response.get("result"), dict):
                raise Refusal(Code.UPSTREAM_FAILED, "")
            if named := [tool for tool in page.get("tools", ()) if tool.get("name") == rpc.params["name"]]:
                return dict(named[0]) if len(named) == 1 else None
            if not page.get("nextCursor"):
                break
            params = {**params, "cursor": page["nextCursor"]}
        return None
