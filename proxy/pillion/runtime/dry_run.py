"""Judges a call without sending it, with the very guards that serve traffic. Those that keep state are skipped."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pillion.call import Answer, Call, InternalCaller
from pillion.guards.allowlist import permit
from pillion.guards.guard import Guard, GuardContext, Handler, Permitted
from pillion.guards.stateful import StatefulGuard
from pillion.listeners.mcp.messages import as_call
from pillion.pipeline import build_chain
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.storage.keys import DataKey
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Stream
from pillion.wire.url import Url

_MCP_METHODS = {"tool": "tools/call", "resource": "resources/read", "prompt": "prompts/get"}


@dataclass
class DryRun:
    steps: list[tuple[str, str]] = field(default_factory=list)  # each guard, and what it made of the call
    capability: str | None = None
    rule: str | None = None
    refusal: Refusal | None = None
    outgoing: Permitted | None = None

    @property
    def verdict(self) -> str:
        return self.refusal.code if self.refusal else "allow"


async def dry_run(policy: Policy, agent: Agent, words: Sequence[str], data: Any, headers: Mapping[str, str]) -> DryRun:
    """`words` are a method and a URL; `tool`, a URL and a name; or `invoke` and a capability.

    Monitor mode is left out of it: the verdict is what the rules would do.
    """
    run = DryRun([("identity", f"{agent.name}, with the roles {', '.join(agent.roles)}")])
    try:
        call = _call(policy, agent.name, words, data, headers)
    except Unreadable as error:
        run.refusal = Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
        return run
    try:
        run.steps.append(("allowlist", "refuses"))
        permitted = permit(policy, call, agent, monitors=False)
        enforced = {"mode": "enforce"}
        if permitted.is_monitored:
            permitted = replace(
                permitted,
                agent=agent.model_copy(update=enforced),
                capability=permitted.capability.model_copy(update=enforced),
            )
        run.steps[-1] = "allowlist", f"{permitted.capability.name} allows it, as a {permitted.effect}"
        await _chain(run, GuardContext(permitted.capability, policy, DataKey.ephemeral()))(permitted)
    except Refusal as refusal:
        run.refusal = refusal
    run.capability, run.rule = call.trail.capability, call.trail.rule
    return run


def _call(policy: Policy, agent: str, words: Sequence[str], data: Any, given: Mapping[str, str]) -> Call:
    method, url, *name = words
    text = (data or "") if isinstance(data, str | None) else exact_json.dumps(data)
    headers = Headers(given)
    if text:
        is_json = text.lstrip().startswith(("{", "["))
        headers.setdefault("content-type", "application/json" if is_json else "application/x-www-form-urlencoded")
    if method.lower() in ("invoke", "subscribe"):
        body, asks = (text or "{}").encode(), {method.lower(): "yes"}
        return Call(
            method="POST", url=Call.url_of(url), headers=headers, body=body, caller=InternalCaller(agent), asks=asks
        )
    if method.lower() in _MCP_METHODS and name:
        key = "uri" if method.lower() == "resource" else "name"
        params = {key: name[0], **({"arguments": exact_json.loads(text)} if text else {})}
        text = exact_json.dumps({"jsonrpc": "2.0", "id": 1, "method": _MCP_METHODS[method.lower()], "params": params})
        method = "POST"
    parsed = Url.parse(url if method.upper() != "CONNECT" or "//" in url else f"https://{url}")
    body = text.encode(errors="surrogateescape")
    call = Call(method=method.upper(), url=parsed, headers=headers, body=body, caller=InternalCaller(agent))
    if url.lower().startswith(("ws://", "wss://")):
        return replace(call, messages=Stream.of(b""))
    if call.method != "POST" or not policy.matcher.is_mcp(parsed):
        return call
    if (call := as_call(call, exact_json.loads(text))).fault:
        raise Unreadable(call.fault.detail.partition(": ")[2].rstrip("."))
    return call


def _chain(run: DryRun, setting: GuardContext) -> Handler:
    def make(guard: type[Guard], onward: Handler) -> Handler:
        skipped = issubclass(guard, StatefulGuard)

        async def passed(call: Permitted) -> Answer:
            run.steps[-1] = guard.name, "skipped: it needs a running sidecar" if skipped else "passes"
            return await onward(call)

        judge = passed if skipped else guard(setting, passed)

        async def enter(call: Permitted) -> Answer:
            run.steps.append((guard.name, "refuses"))
            return await judge(call)

        return enter

    async def send_nothing(call: Permitted) -> Answer:
        run.outgoing = call
        if call.approval:
            raise Refusal(
                Code.APPROVAL_PENDING, f"It is held for an operator with the role {' or '.join(call.approval.roles)}."
            )
        return Answer(204, Headers())

    return build_chain(setting, make, send_nothing)


async def failed_tests(policy: Policy) -> AsyncIterator[Problem]:
    for test in policy.tests:
        agent = policy.agents.get(test.agent or "") or Agent.model_construct(
            name="the test", roles=test.roles, attributes=test.attributes
        )
        run = await dry_run(policy, agent, test.call.split(), test.data, test.headers)
        if run.verdict != test.expect:
            why = run.refusal.detail if run.refusal else f"{run.capability} ({run.rule}) allows it."
            got = f'the test of "{test.call}" expects {test.expect} and gets {run.verdict}'
            yield Problem(test.place, f"{got}; fix the rule or the test. {why}")
        elif test.capability not in (None, run.capability):
            yield Problem(test.place, f'"{test.call}" is decided by {run.capability}, not by {test.capability}')
