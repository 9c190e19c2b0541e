"""Lets in a call that one of its agent's capabilities allows and no `deny` covers. Nothing is resolved or dialled."""

import re
from itertools import islice

from pillion.call import Call, Effect
from pillion.guards.guard import Permitted, unreadable_as
from pillion.policy.addresses import literal_address, reason_to_refuse
from pillion.policy.capability import Capability
from pillion.policy.monitoring import unlisted_capability
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.wire.overrides import refuse_overrides_in_head

_HINTS = 8


def permit(policy: Policy, call: Call, agent: Agent, *, monitors: bool = True) -> Permitted:
    """Without `monitors`, it judges as if every agent were enforced."""
    with unreadable_as(Code.BAD_REQUEST, "Nothing was sent"):
        refuse_overrides_in_head(call.method, call.url, call.headers)
    if rule := policy.matcher.denial(call.method, call.url, call.rpc.subject if call.rpc else None):
        call.trail.rule = str(rule.place)
        what = "tool" if rule.tool else "URL"
        raise Refusal(Code.NOT_ALLOWED, f"A deny rule forbids this {what} to every agent. {rule.description}".strip())
    capability = _deciding(policy, call, agent)
    if not capability and monitors and agent.mode == "monitor" and not call.is_served and call.method != "CONNECT":
        capability = unlisted_capability(policy, agent, call.method, call.url, is_websocket=bool(call.messages))
    if not capability:
        raise Refusal(Code.NOT_ALLOWED, _what_is_allowed(policy, call, agent))
    call.trail.capability, call.trail.rule = capability.name, str(capability.place)

    if call.messages and not capability.carries_websockets:
        raise Refusal(Code.NOT_ALLOWED, f"{capability.name} has guards that cannot watch a WebSocket. Use plain HTTP.")
    call.trail.judged = call if call.messages or capability.subscribe else None

    address = literal_address(call.url.host)  # a name is checked when it is resolved
    if address and (why := reason_to_refuse(address, call.url.port, capability.match.reach, policy.own_listeners)):
        raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: {why}.")
    return Permitted(
        method=call.method,
        url=call.url,
        headers=call.headers,
        body=call.body,
        messages=call.messages,
        rpc=call.rpc,
        aside=call.aside,
        asks=call.asks,
        caller=call.caller,
        trail=call.trail,
        agent=agent,
        capability=capability,
        effect=_effect(call, capability),
        original=call,
    )


def _deciding(policy: Policy, call: Call, agent: Agent) -> Capability | None:
    matcher, rpc = policy.matcher, call.rpc
    if call.is_served:
        named = policy.capabilities.get(call.url.path[1:])
        return named if named and named.is_served and agent.holds(named) else None
    if call.method == "CONNECT":
        return matcher.passthrough(agent, call.url)
    if call.messages and not matcher.is_mcp(call.url):
        return matcher.websocket_capability(agent, call.url)
    if not rpc and not matcher.is_mcp(call.url):
        return matcher.capability(agent, call.method, call.url)
    if rpc and rpc.subject:
        return matcher.mcp_capability(agent, call.url, rpc.subject)
    is_the_protocols_own = rpc or (call.method in ("GET", "DELETE") and call.body == b"")
    held = matcher.mcp_held(agent, call.url)
    return policy.session_of(agent, held) if held and is_the_protocols_own else None


def _effect(call: Call, capability: Capability) -> Effect:
    if call.was_a_write:
        return Effect.WRITE
    if call.rpc and call.rpc.subject and call.rpc.subject[0] in ("resource", "prompt"):
        return capability.effect or Effect.READ
    return Effect.READ if call.method == "CONNECT" else capability.effect_of(call.method)


def _what_is_allowed(policy: Policy, call: Call, agent: Agent) -> str:
    what = (
        "invoke this"
        if call.is_served
        else f"use this {call.rpc.subject[0]}"
        if call.rpc and call.rpc.subject
        else f"{call.method} this URL"
    )
    lead = f"No rule lets {agent.name} {what}, and retrying will not help."
    if call.messages:
        lead += " A WebSocket needs a rule whose URL starts with ws:// or wss://."
    if re.search("%(?:25)?(?:2F|5C)", call.url.path):
        lead += " An encoded slash passes only where its rule says encoded_slash: true."
    same_host = (c for c in policy.held_by(agent) if c.match.url.host == call.url.host)
    hints = [capability.summary for capability in islice(same_host, _HINTS)]
    return f"{lead} Here it may call: {'; '.join(hints)}." if hints else lead
