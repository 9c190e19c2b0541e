"""Holds every connection to the outside, and sends a call that has passed its guards."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from pillion.call import Answer, Call, Effect, InternalCaller
from pillion.connectors.breaker import UNHEALTHY_STATUSES, Circuit
from pillion.connectors.connector import Caller, Invocation, Offer
from pillion.connectors.egress import Egress
from pillion.connectors.failures import Failures
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.http.connector import HttpConnector
from pillion.connectors.mcp.relay import McpRelay
from pillion.connectors.mounting import make_slots
from pillion.connectors.routing import Router
from pillion.connectors.slot import ConnectorSlot
from pillion.connectors.tunnel import pass_through
from pillion.policy.capability import Capability, Timeout
from pillion.policy.listen import Listen
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.policy.secrets import Secrets
from pillion.refusal import Refusal
from pillion.wire import exact_json
from pillion.wire.headers import Headers

_MAX_FAILING_HOSTS = 4096

logger = logging.getLogger(__name__)


class Prepared(NamedTuple):
    slots: Mapping[str, ConnectorSlot]
    egress: Egress


class Hub:
    def __init__(self, trust: Callable[[], ssl.SSLContext], own: tuple[Listen, ...]) -> None:
        self.forwarder = Forwarder(trust(), own)
        self.mcp = McpRelay(self.forwarder)
        self.slots: dict[str, ConnectorSlot] = {}  # changed in place, since connectors hold it
        self._trust = trust
        self._router = Router()
        self._failing_hosts: dict[tuple[str, int], Circuit] = {}
        self._retiring: set[asyncio.Task[None]] = set()

    def prepare(self, policy: Policy, secrets: Secrets) -> Prepared:
        """Blocks, and connects to nothing. A connector whose config and secrets are unchanged is kept."""
        egress = Egress.of(policy.config, secrets, self._trust, policy.connector_places[""])
        return Prepared(make_slots(policy, secrets, self.slots, self.forwarder, self._trust), egress)

    def adopt(self, prepared: Prepared) -> None:
        slots, self.forwarder.dialer.egress = prepared
        for old in set(self.slots.values()) - set(slots.values()):
            self._retiring.add(task := asyncio.create_task(old.retire()))
            task.add_done_callback(self._retiring.discard)
            del self.slots[old.name]
        self.slots |= slots

    def send(self, call: Call, rule: Capability, effect: Effect, agent: Agent, policy: Policy) -> Awaitable[Answer]:
        if rule.connector:
            return self._invoke(call, rule, effect, agent, policy)
        if call.method == "CONNECT":
            return pass_through(call, rule.match.reach, rule.timeout, self.forwarder.dialer)
        if (slot := self.slots.get(call.asked("via") or "")) and isinstance(http := slot.connector, HttpConnector):
            invocation = _invocation(call, {}, rule, effect, agent, policy)
            forward = partial(self._forward, rule=rule, effect=effect, policy=policy)
            return slot.run(lambda: http.authorized(call, invocation, forward), invocation)
        if policy.config.debug_context:
            _show_hop("forwarder", call, rule, agent)
        return self._forward(call, rule, effect, policy)

    async def offer_for(self, rule: Capability, *, fresh: bool = False) -> Offer | None:
        slot = self.slots.get(rule.connector.first) if rule.connector else None
        return slot.connector.offer_for(rule, await slot.current_offers(fresh=fresh)) if slot else None

    async def upkeep(self) -> None:
        self.forwarder.close_idle()
        for slot in self.slots.values():
            slot.check()

    async def close(self) -> None:
        for slot in self.slots.values():
            slot.in_use = 0
        self.adopt(Prepared({}, Egress()))
        if self._retiring:
            await asyncio.wait(self._retiring, timeout=6)
        self.forwarder.close_idle(0)

    async def _forward(self, call: Call, rule: Capability, effect: Effect, policy: Policy) -> Answer:
        host, breaker, limit = (call.url.host, call.url.port), policy.config.breaker, policy.config.max_body
        if circuit := self._failing_hosts.get(host):
            circuit.admit(call.url.authority, breaker)
        try:
            if call.messages:
                answer = await self.forwarder.upgrade(call, call.messages, rule.match.reach, rule.timeout, limit)
            elif rule.match.is_mcp:
                answer = await self.mcp.send(call, rule, effect, limit)
            else:
                answer = await self.forwarder.send(call, effect, rule.match.reach, rule.timeout)
        except Refusal as refusal:
            if refusal.blames_upstream:
                self._failed(host, policy)
            raise
        if answer.status in UNHEALTHY_STATUSES:
            self._failed(host, policy)
        elif self._failing_hosts:
            self._failing_hosts.pop(host, None)
        return answer

    def _failed(self, host: tuple[str, int], policy: Policy) -> None:
        self._failing_hosts.setdefault(host, Circuit()).note(policy.config.breaker, failed=True)
        if len(self._failing_hosts) > _MAX_FAILING_HOSTS:
            del self._failing_hosts[next(iter(self._failing_hosts))]

    async def _invoke(self, call: Call, rule: Capability, effect: Effect, agent: Agent, policy: Policy) -> Answer:
        assert isinstance(call.body, bytes)
        arguments = exact_json.loads(call.body.decode())
        arguments = rule.params.with_defaults(arguments) if rule.params else arguments
        invocation = _invocation(call, arguments, rule, effect, agent, policy)
        if policy.config.debug_context:
            _show_hop("scheduler", call, rule, agent)

        def attempt(name: str) -> Awaitable[Answer]:
            call.trail.notes["connector"] = name
            if policy.config.debug_context:
                _show_hop(f"connector {name}", call, rule, agent)
            if not (slot := self.slots.get(name)):
                raise Failures(name, effect).unreachable("it is no longer configured")
            return slot.invoke(invocation)

        return await self._router.send(rule, invocation.is_write, attempt)


def _invocation(
    call: Call, arguments: Mapping[str, Any], rule: Capability, effect: Effect, agent: Agent, policy: Policy
) -> Invocation:
    caller = Caller(agent.name, agent.roles, deepcopy(agent.attributes), call.trail.call_id)
    return Invocation(rule.tool_name, arguments, caller, effect is Effect.WRITE, rule.timeout.read, rule, call, policy)


def _show_hop(hop: str, call: Call, rule: Capability, agent: Agent) -> None:
    context = {"agent": agent.name, "roles": agent.roles, "attributes": list(agent.attributes), "capability": rule.name}
    logger.info("context", extra={"hop": hop, "call_id": call.trail.call_id, "task_id": call.trail.task_id, **context})


def errand(name: str, arguments: Mapping[str, Any], within: float, policy: Policy, agent: str) -> Invocation:
    """An invocation of Pillion's own, which no rule asks for."""
    call = Call(method="POST", url=Call.url_of(name), headers=Headers(), body=b"", caller=InternalCaller(agent))
    rule = Capability.model_construct(name=name, roles=(), timeout=Timeout.model_construct(read=within))
    return Invocation(name, arguments, Caller(agent, (), {}, call.trail.call_id), False, within, rule, call, policy)
