"""Judges a call without sending it, with the very guards that serve traffic. Those that keep state are skipped."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pillion.call import Answer, Call, Vouched
from pillion.guards.allowlist import permit
from pillion.guards.guard import Guard, Handler, Permitted, Setting
from pillion.guards.stateful import StatefulGuard
from pillion.pipeline import build_chain
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.refusal import Code, Refusal
from pillion.storage.keys import DataKey
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.url import Url


@dataclass
class Rehearsal:
    steps: list[tuple[str, str]] = field(default_factory=list)  # each guard, and what it made of the call
    capability: str | None = None
    rule: str | None = None
    refusal: Refusal | None = None
    outgoing: Permitted | None = None

    @property
    def verdict(self) -> str:
        return self.refusal.code if self.refusal else "allow"


async def rehearse(
    policy: Policy, agent: str, method: str, url: str, data: Any, headers: Mapping[str, str]
) -> Rehearsal:
    rehearsal = Rehearsal(
        [("identity", f"{agent}, with the roles {', '.join(policy.agents[agent].roles) or '(none)'}")]
    )
    try:
        call = _call(agent, method, url, data, headers)
    except Unreadable as error:
        rehearsal.refusal = Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
        return rehearsal
    try:
        rehearsal.steps.append(("allowlist", "refuses"))
        permitted = permit(policy, call, policy.agents[agent])
        rehearsal.steps[-1] = "allowlist", f"{permitted.capability.name} allows it, as a {permitted.effect}"
        await _chain(rehearsal, Setting(permitted.capability, policy, DataKey.ephemeral()))(permitted)
    except Refusal as refusal:
        rehearsal.refusal = refusal
    rehearsal.capability, rehearsal.rule = call.trail.capability, call.trail.rule
    return rehearsal


def _call(agent: str, method: str, url: str, data: Any, given: Mapping[str, str]) -> Call:
    text = data if isinstance(data, str) else "" if data is None else exact_json.dumps(data)
    headers = Headers(given)
    if text:
        is_json = text.lstrip().startswith(("{", "["))
        headers.setdefault("content-type", "application/json" if is_json else "application/x-www-form-urlencoded")
    parsed = Url.parse(url if method.upper() != "CONNECT" or "//" in url else f"https://{url}")
    body = text.encode(errors="surrogateescape")
    return Call(method=method.upper(), url=parsed, headers=headers, body=body, caller=Vouched(agent))


def _chain(rehearsal: Rehearsal, setting: Setting) -> Handler:
    def make(guard: type[Guard], onward: Handler) -> Handler:
        skipped = issubclass(guard, StatefulGuard)

        async def passed(call: Permitted) -> Answer:
            rehearsal.steps[-1] = guard.name, "skipped: it needs a running sidecar" if skipped else "passes"
            return await onward(call)

        judge = passed if skipped else guard(setting, passed)

        async def enter(call: Permitted) -> Answer:
            rehearsal.steps.append((guard.name, "refuses"))
            return await judge(call)

        return enter

    async def send_nothing(call: Permitted) -> Answer:
        rehearsal.outgoing = call
        if call.approval:
            raise Refusal(
                Code.APPROVAL_PENDING, f"It is held for an operator with the role {' or '.join(call.approval.roles)}."
            )
        return Answer(204, Headers())

    return build_chain(setting, make, send_nothing)


async def failed_tests(policy: Policy) -> AsyncIterator[Problem]:
    for test in policy.tests:
        method, url = test.call.split()
        rehearsal = await rehearse(policy, test.agent, method, url, test.data, test.headers)
        if rehearsal.verdict != test.expect:
            why = (
                rehearsal.refusal.detail
                if rehearsal.refusal
                else f"{rehearsal.capability} ({rehearsal.rule}) allows it."
            )
            got = f'the test of "{test.call}" expects {test.expect} and gets {rehearsal.verdict}'
            yield Problem(test.place, f"{got}; mend the rule or the test. {why}")
        elif test.capability not in (None, rehearsal.capability):
            yield Problem(test.place, f'"{test.call}" is decided by {rehearsal.capability}, not by {test.capability}')
