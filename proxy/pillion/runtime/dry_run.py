"""Judges a call without sending it, using the same guards that serve traffic. Stages are skipped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.operation import Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Allow, Hold, Verdict
from pillion.guards.allowlist import permit
from pillion.guards.guard import GuardContext, decide
from pillion.guards.permitted import Permitted
from pillion.pipeline import STAGES, guards_for, recognised
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.policy.rules import Agent
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.upgrades import Tunnel, WebSocketUpgrade
from pillion.protocols.mcp.message import McpMessage, at_an_mcp_server
from pillion.protocols.served import ServedCall, Subscription
from pillion.stages.deciding import Deciding
from pillion.stages.stage import Journey
from pillion.storage.keys import DataKey
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Stream
from pillion.wire.url import Url

_SKIPPED = "skipped: it needs a running sidecar"
_MCP_METHODS = {"tool": "tools/call", "resource": "resources/read", "prompt": "prompts/get"}


@dataclass
class DryRun:
    steps: list[tuple[str, str]] = field(default_factory=list)  # each guard, and what it made of the call
    capability: str | None = None
    rule: str | None = None
    refusal: Refusal | None = None
    outgoing: Operation | None = None

    @property
    def verdict(self) -> str:
        return self.refusal.code if self.refusal else "allow"


def dry_run(policy: Policy, agent: Agent, words: Sequence[str], data: Any, headers: Mapping[str, str]) -> DryRun:
    """Decides a call without sending it.

    `words` are a method and a URL; `tool`, a URL and a name; or `invoke` and a capability. Monitor mode is left out of
    it: the verdict is what the rules would do.
    """
    run = DryRun([("identity", f"{agent.name}, with the roles {', '.join(agent.roles)}")])
    try:
        call = Call(operation=_operation(policy, words, data, headers), caller=(principal := Principal(agent.name)))
    except Unreadable as error:
        run.refusal = Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
        return run

    permitted = permit(policy, call, agent, principal, monitors=False)
    if rule := permitted.capability if isinstance(permitted, Permitted) else permitted.rule:
        run.capability, run.rule = rule.name if isinstance(rule, Capability) else None, str(rule.place)
    if not isinstance(permitted, Permitted):
        run.steps.append(("allowlist", "refuses"))
        run.refusal = permitted.refusal
        return run

    run.steps.append(("allowlist", f"{permitted.capability.name} allows it, as a {permitted.effect}"))
    guards = guards_for(GuardContext(permitted.capability, policy, DataKey.ephemeral()))
    decision = decide(guards, recognised(permitted), is_monitored=False)
    for stage in (
        each for each in STAGES if Journey.NEW in each.journeys and each.applies(permitted.capability, policy)
    ):
        if stage is not Deciding:
            run.steps.append((stage.name, _SKIPPED))
            continue
        run.steps += [(name, _said_by(verdict)) for name, verdict in decision.steps]
        if decision.refusal:
            break
    run.refusal = decision.refusal
    if not decision.refusal:
        run.outgoing = decision.call.operation
        if approval := decision.call.approval:
            detail = f"It is held for an operator with the role {' or '.join(approval.roles)}."
            run.refusal = Refusal(Code.APPROVAL_PENDING, " ".join([detail, *decision.call.hold_reasons]))
    return run


def _said_by(verdict: Verdict[Permitted]) -> str:
    return verdict.note if isinstance(verdict, Allow) else "holds it" if isinstance(verdict, Hold) else "refuses"


def _operation(policy: Policy, words: Sequence[str], data: Any, given: Mapping[str, str]) -> Operation:
    method, url, *name = words
    text = (data or "") if isinstance(data, str | None) else exact_json.dumps(data)
    headers = Headers(given)
    if text:
        is_json = text.lstrip().startswith(("{", "["))
        headers.setdefault("content-type", "application/json" if is_json else "application/x-www-form-urlencoded")
    if method.lower() in ("invoke", "subscribe"):
        if not isinstance(values := exact_json.loads(text or "{}"), dict):
            raise Unreadable("its data must be a JSON object of arguments")
        return (ServedCall if method.lower() == "invoke" else Subscription).of(url, values)
    if method.lower() in _MCP_METHODS and name:
        key = "uri" if method.lower() == "resource" else "name"
        params = {key: name[0], **({"arguments": exact_json.loads(text)} if text else {})}
        text = exact_json.dumps({"jsonrpc": "2.0", "id": 1, "method": _MCP_METHODS[method.lower()], "params": params})
        method = "POST"
    parsed = Url.parse(url if method.upper() != "CONNECT" or "//" in url else f"https://{url}")
    body = text.encode(errors="surrogateescape")
    if url.lower().startswith(("ws://", "wss://")):
        return WebSocketUpgrade(method="GET", url=parsed, headers=headers, outgoing=Stream.of(b""))
    request = (Tunnel if method.upper() == "CONNECT" else HttpRequest)(
        method=method.upper(), url=parsed, headers=headers, body=body
    )
    if not policy.matcher.is_mcp(parsed):
        return request
    return (
        McpMessage.parse(exact_json.loads(text), parsed, headers)
        if request.method == "POST"
        else at_an_mcp_server(request)
    )


def failed_tests(policy: Policy) -> Iterator[Problem]:
    for test in policy.tests:
        agent = policy.agents.get(test.agent or "") or Agent.model_construct(
            name="the test", roles=test.roles, attributes=test.attributes
        )
        run = dry_run(policy, agent, test.call.split(), test.data, test.headers)
        if run.verdict != test.expect:
            why = run.refusal.detail if run.refusal else f"{run.capability} ({run.rule}) allows it."
            got = f'the test of "{test.call}" expects {test.expect} and gets {run.verdict}'
            yield Problem(test.place, f"{got}; fix the rule or the test. {why}")
        elif test.capability not in (None, run.capability):
            yield Problem(test.place, f'"{test.call}" is decided by {run.capability}, not by {test.capability}')
