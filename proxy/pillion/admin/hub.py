"""What is connected, and the routes by which a remote connector comes and goes."""

import asyncio
import hmac
import time
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import Denied, operator_of, policies_for, shown_name
from pillion.admin.context import Context
from pillion.admin.inputs import Input, from_body
from pillion.audit.record import timestamp_at
from pillion.connectors.connector import Offer
from pillion.connectors.remote import Registration, RemoteConnector
from pillion.connectors.slot import ConnectorSlot
from pillion.core.call import AuditDraft
from pillion.policy.bounding import may_use
from pillion.policy.connectors import PlainUrl
from pillion.policy.index import matches
from pillion.policy.policy import Policy
from pillion.policy.rules import Operator
from pillion.wire.headers import bearer_token

_WAIT_FOR_CHECKS = 0.5
_ASSETS = {
    "model": "model",
    "embedding": "embedding",
    "knowledge": "vector store",
    "function": "function",
    "mcp": "mcp",
}


class _Named(Input):
    name: str


class _Tool(_Named):
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class _Registration(_Named):
    url: PlainUrl
    capabilities: list[_Tool] = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)


class HubRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def discover(self, request: Request) -> Response:
        pipeline = self._context.current()
        operator = await operator_of(request, pipeline)
        policy = pipeline.of_team(operator.team).policy
        slots = [each for each in pipeline.hub.slots.values() if not operator.team or may_use(policy, each.name)]
        if checks := [slot.check() for slot in slots]:
            await asyncio.wait(checks, timeout=_WAIT_FOR_CHECKS)
        return JSONResponse({"connectors": [_view(slot, pipeline.policy, operator) for slot in slots]})

    async def register(self, request: Request) -> Response:
        asked = await from_body(_Registration, request)
        remote = self._remote(request, asked.name)
        if remote.config.at and not any(matches(pattern, asked.url) for pattern in remote.config.at):
            raise Denied(
                403, "not_allowed", f"{asked.name} may register only at: {', '.join(p.text for p in remote.config.at)}."
            )
        await self._record(asked.name, "register", str(asked.url))
        remote.registration = Registration(
            asked.url, [Offer(**dict(tool)) for tool in asked.capabilities], asked.labels
        )
        return await self._acknowledged(asked.name, remote)

    async def heartbeat(self, request: Request) -> Response:
        name = (await from_body(_Named, request)).name
        if not (remote := self._remote(request, name)).registration:
            raise Denied(404, "not_registered", "Register first.")
        remote.registration.heard = time.monotonic()
        return await self._acknowledged(name, remote)

    async def leave(self, request: Request) -> Response:
        name = (await from_body(_Named, request)).name
        remote = self._remote(request, name)
        await self._record(name, "leave")
        remote.registration = None
        return await self._acknowledged(name, remote)

    def _remote(self, request: Request, name: str) -> RemoteConnector:
        slot = self._context.current().hub.slots.get(name)
        token = bearer_token(request.headers.get("authorization", ""))
        if (
            slot
            and isinstance(remote := slot.connector, RemoteConnector)
            and token
            and hmac.compare_digest(token.encode(), remote.token.encode())
        ):
            return remote
        raise Denied(401, "unknown_connector", "This needs the token of the remote connector of that name.")

    async def _record(self, name: str, action: str, note: str = "") -> None:
        await self._context.current().recorder.operator(
            f"connector:{name}", action, AuditDraft(), allowed=True, note=note
        )

    async def _acknowledged(self, name: str, remote: RemoteConnector) -> Response:
        slot = self._context.current().hub.slots[name]
        slot.circuit.note(None, failed=False)
        await slot.current_offers(fresh=True)
        return JSONResponse(
            {"heartbeat_seconds": remote.config.heartbeat, "stale_after_seconds": remote.config.stale_after}
        )


def health_of(slot: ConnectorSlot) -> dict[str, Any]:
    health, problem, since = slot.health, slot.problem, slot.since
    if slot.circuit.is_open and not problem:  # it passes its health check, and fails its calls
        health, since = "down", slot.circuit.failing_since
        problem = f"its last {slot.circuit.failures} calls failed, so calls are paused"
    return {"health": health, "problem": problem or None, "since": timestamp_at(since)}


def _view(slot: ConnectorSlot, policy: Policy, operator: Operator) -> dict[str, Any]:
    registration = slot.connector.registration if isinstance(slot.connector, RemoteConnector) else None
    return {
        "name": slot.name,
        "type": slot.config.type,
        "asset": _ASSETS.get(slot.config.type),
        "model": getattr(slot.config, "model", None),
        "labels": (registration.labels if registration else {}) | slot.config.labels,
        **health_of(slot),
        "circuit": "open" if slot.circuit.is_open else "closed",
        "pool": {"max_size": slot.config.pool.max_size, "in_use": slot.in_use, "subscribers": slot.subscribers},
        "offers": list(slot.offers),
        "capabilities": [
            shown_name(rule, operator)
            for each in policies_for(operator, policy)
            for rule in each.served
            if slot.name in rule.connector.weights
        ],
    }
