"""Holds every connection to the outside, and sends a call that has passed its guards."""

import asyncio
import logging
import os
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pillion.connectors.connector import Offer
from pillion.connectors.egress import Egress
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.http.connector import HttpConnector
from pillion.connectors.invocations import internal_invocation, invocation_of
from pillion.connectors.models import consult
from pillion.connectors.mounting import make_slots
from pillion.connectors.proxying import Proxying
from pillion.connectors.routing import Router
from pillion.connectors.slot import ConnectorSlot
from pillion.connectors.tunnel import pass_through
from pillion.core.models import Usage
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.listen import Listen
from pillion.policy.policy import Policy
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.secrets import Secrets
from pillion.policy.served import ServedCapability, SqlCapability
from pillion.protocols.http.upgrades import Tunnel
from pillion.protocols.mcp.listings import all_tools, pin_of
from pillion.protocols.mcp.message import McpMessage
from pillion.protocols.mcp.results import McpResponse
from pillion.protocols.models.openai import reply_in
from pillion.protocols.models.providers import reported_usage
from pillion.sql.terms import Catalog, Column
from pillion.wire.documents import dig, text_of

logger = logging.getLogger(__name__)


class Prepared(NamedTuple):
    slots: Mapping[str, ConnectorSlot]
    egress: Egress
    secrets: Secrets


class Hub:
    def __init__(self, trust: Callable[[], ssl.SSLContext], own: tuple[Listen, ...]) -> None:
        self.forwarder = Forwarder(trust, own)
        self.proxying = Proxying(self.forwarder)
        self.slots: dict[str, ConnectorSlot] = {}  # changed in place, since connectors hold it
        self._trust = trust
        self._router = Router()
        self._retiring: set[asyncio.Task[None]] = set()

    def prepare(self, policy: Policy, secrets: Secrets) -> Prepared:
        """Blocks, and connects to nothing. A connector whose config and secrets are unchanged is kept."""
        egress = Egress.of(policy.config, secrets, self._trust, policy.connector_places[""])
        return Prepared(make_slots(policy, secrets, self.slots, self.forwarder, self._trust), egress, secrets)

    def adopt(self, prepared: Prepared) -> None:
        slots, self.forwarder.dialer.egress, self.proxying.secrets = prepared
        for old in set(self.slots.values()) - set(slots.values()):
            self._retiring.add(task := asyncio.create_task(old.retire()))
            task.add_done_callback(self._retiring.discard)
            del self.slots[old.name]
        self.slots |= slots

    def send(self, call: Permitted, policy: Policy) -> Awaitable[Result]:
        rule, operation = call.capability, call.operation
        if isinstance(rule, ServedCapability):
            return self._invoke(call, rule, policy)
        assert isinstance(rule, ProxiedCapability)
        if isinstance(operation, Tunnel):
            return pass_through(operation, rule.match.reach, rule.timeout, self.forwarder.dialer)
        if (slot := self.slots.get(call.options.connector or "")) and isinstance(http := slot.connector, HttpConnector):
            invocation, forward = invocation_of(call, policy), partial(self.proxying.send, call, rule, policy)
            return slot.run(lambda: http.authorized(operation, invocation, forward), invocation)
        if policy.config.debug_context:
            _show_hop("forwarder", call)
        return self.proxying.send(call, rule, policy, operation)

    async def offer_for(self, rule: Capability, *, fresh: bool = False) -> Offer | None:
        if not isinstance(rule, ServedCapability) or not (slot := self.slots.get(rule.connector.first)):
            return None
        return slot.connector.offer_for(rule, await slot.current_offers(fresh=fresh))

    async def tables_of(self, rule: SqlCapability, within: float, policy: Policy) -> Offer | None:
        """Describes the tables that a rule allows, as its database now has them."""
        from pillion.sql.descriptions import describe_tables

        columns = await self.columns_of(rule, within, policy)
        return Offer(rule.name, describe_tables(rule.sql.scope, columns)) if columns else None

    async def columns_of(self, rule: SqlCapability, within: float, policy: Policy) -> list[Column]:
        from pillion.connectors.databases.database import Database  # which loads sqlglot

        slot, scope = self._slot(rule.connector.first, Effect.READ), rule.sql.scope
        invocation, columns = internal_invocation(rule.name, {}, within, policy, "pillion"), list[Column]()

        async def read() -> None:
            assert isinstance(slot.connector, Database)
            columns.extend(await slot.connector.details(scope, replace(invocation, rule=rule)))

        await slot.run(read, invocation)
        return columns

    async def current_pin(self, call: Permitted, policy: Policy) -> str | None:
        """Asks the server of the call's tool how it now describes it. None if it does not list it exactly once."""
        if not isinstance(message := call.operation, McpMessage):
            offer = await self.offer_for(call.capability, fresh=True)
            return pin_of(offer.definition) if offer and offer.definition else None

        async def page_at(cursor: str | None) -> dict[str, Any]:
            params = ({"_meta": message.meta} if message.is_stateless else {}) | (
                {} if cursor is None else {"cursor": cursor}
            )
            asking = {
                "jsonrpc": "2.0",
                "id": f"pillion-{os.urandom(8).hex()}",
                "method": "tools/list",
                "params": params,
            }
            response = await self.send(replace(call, operation=message.followed_by(asking)), policy)
            if not isinstance(response, McpResponse) or not isinstance(page := response.message.get("result"), dict):
                raise Refusal(Code.UPSTREAM_FAILED, "The server did not list its tools.")
            return page

        named = [tool for tool in await all_tools(page_at) if tool.get("name") == message.params["name"]]
        return pin_of(named[0]) if len(named) == 1 else None

    async def catalogs(self, call: Permitted, policy: Policy, probes: list[str] | None) -> list[Catalog]:
        """Reads the catalog of each of the call's databases that can be reached. Raises if none can."""
        from pillion.connectors.databases.database import Database  # which loads sqlglot

        assert call.capability.routes
        invocation, catalogs, refusals = invocation_of(call, policy), list[Catalog](), list[Refusal]()

        async def read(slot: ConnectorSlot) -> None:
            assert isinstance(slot.connector, Database)
            catalogs.append(await slot.connector.catalog(invocation, probes))

        for name in call.capability.routes.weights:
            try:
                await (slot := self._slot(name, Effect.READ)).run(
                    partial(read, slot), replace(invocation, is_write=False)
                )
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals and (not catalogs or refusals[0].is_tool_error):
            raise refusals[0]
        return catalogs

    async def ask_model(
        self, name: str, messages: list[dict[str, str]], within: float, policy: Policy, agent: str
    ) -> tuple[str, Usage]:
        """Puts a chat of Pillion's own to a model connector, and returns the text of its reply."""
        invocation = internal_invocation(name, {"messages": messages, "temperature": 0}, within, policy, agent)
        completion = await consult(self._slot(name, Effect.READ), invocation)
        return text_of(dig(reply_in(completion), "content")), reported_usage(completion)

    def _slot(self, name: str, effect: Effect) -> ConnectorSlot:
        if not (slot := self.slots.get(name)):
            raise Failures(name, effect).unreachable("it is no longer configured")
        return slot

    async def upkeep(self) -> None:
        self.forwarder.close_idle()
        for slot in self.slots.values():
            slot.check()

    async def close(self) -> None:
        for slot in self.slots.values():
            slot.in_use = 0
        self.adopt(Prepared({}, Egress(), {}))
        if self._retiring:
            await asyncio.wait(self._retiring, timeout=6)
        self.forwarder.close_idle(0)

    def _invoke(self, call: Permitted, rule: ServedCapability, policy: Policy) -> Awaitable[Result]:
        invocation = invocation_of(call, policy)
        if policy.config.debug_context:
            _show_hop("scheduler", call)

        def attempt(name: str) -> Awaitable[Result]:
            call.audit.notes["connector"] = name
            if policy.config.debug_context:
                _show_hop(f"connector {name}", call)
            return self._slot(name, call.effect).invoke(invocation)

        return self._router.send(rule, invocation.is_write, attempt)


def _show_hop(hop: str, call: Permitted) -> None:
    agent = call.agent
    context = {"agent": agent.name, "roles": agent.roles, "attributes": list(agent.attributes)}
    about = {"hop": hop, "call_id": call.id, "task_id": call.task_id, "capability": call.capability.name}
    logger.info("context", extra=about | context)
