"""Lets in a call that one of its agent's capabilities allows and no `deny` covers. Nothing is resolved or dialled."""

import re
from collections.abc import Iterable
from itertools import islice

from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.errors import refusal_of
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.target import NamedTarget, Target, UrlTarget
from pillion.core.verdict import Refuse
from pillion.guards.permitted import Permitted
from pillion.policy.addresses import literal_address, reason_to_refuse
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.policy.schema import NamedEntry
from pillion.wire.errors import Unreadable
from pillion.wire.values import frozen, replace

_HINTS = 8


@frozen
class NotAllowed(Refuse):
    rule: NamedEntry | None = None  # the deny rule or the capability that it turned on


def permit(
    policy: Policy,
    call: Call,
    agent: Agent,
    principal: Principal,
    *,
    monitors: bool = True,
    granted: Capability | None = None,
) -> Permitted | NotAllowed:
    """Matches a call to a capability that the agent holds.

    Without `monitors`, it decides as if no agent were in monitor mode. `granted` is the source of a fact, which the
    agent need not hold.
    """
    operation, target = call.operation, call.operation.target
    try:
        operation.refuse_overrides()
    except Unreadable as error:
        return NotAllowed(refusal_of(error, Code.BAD_REQUEST, "Nothing was sent"))
    if isinstance(target, UrlTarget) and (deny := policy.matcher.denial(target.method, target.url, target.subject)):
        return _not_allowed(
            f"A deny rule forbids this {'tool' if deny.tool else 'URL'} to every agent. {deny.description}", deny
        )
    if call.options.through and isinstance(target, NamedTarget):
        granted = policy.granted(agent, call.options.through, target.name)
    if isinstance(target, UrlTarget) and policy.matcher.names_actions(target.url):
        target = replace(target, action_name=operation.action(policy.config.max_body))
    if not (capability := granted or policy.capability_for(agent, target, monitors=monitors)):
        return _not_allowed(_what_is_allowed(policy, target, agent))

    if isinstance(capability, ProxiedCapability) and isinstance(target, UrlTarget):
        if operation.is_two_way and not capability.can_watch_messages:
            return _not_allowed(f"{capability.name} has guards that cannot watch a two-way connection.", capability)
        address = literal_address(target.url.host)  # a name is checked when it is resolved
        if address and (
            why := reason_to_refuse(address, target.url.port, capability.match.reach, policy.config.listeners)
        ):
            return _not_allowed(f"Nothing was sent: {why}.", capability)

    # A task that began as a write is settled as one, whatever the rules now call it.
    was_a_write = call.task and not call.task.began_as_a_read
    effect = capability.effect or operation.effect or capability.effect_of(target.method)
    return Permitted(
        **vars(call),
        principal=principal,
        agent=agent,
        capability=capability,
        effect=Effect.WRITE if was_a_write else effect,
        original=operation,
    )


def _not_allowed(detail: str, rule: NamedEntry | None = None) -> NotAllowed:
    return NotAllowed(Refusal(Code.NOT_ALLOWED, detail.strip()), rule)


def _what_is_allowed(policy: Policy, target: Target, agent: Agent) -> str:
    lead = f"No rule lets {agent.name} {target.action}, and retrying will not help."
    alike: Iterable[Capability] = (each for each in policy.capabilities.values() if each.is_served)
    if isinstance(target, UrlTarget):
        alike = (each for each in policy.proxied if each.match.url.host == target.url.host)
        if re.search("%(?:25)?(?:2F|5C)", target.url.path):
            lead += " An encoded slash passes only where its rule says encoded_slash: true."
    hints = [capability.summary for capability in islice(filter(agent.holds, alike), _HINTS)]
    return f"{lead} Here it may call: {'; '.join(hints)}." if hints else lead
