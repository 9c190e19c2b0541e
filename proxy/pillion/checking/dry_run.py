"""Judges calls without sending them, using the same guards and the same conversation state that serve traffic."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pillion.checking.written_calls import operation_of
from pillion.conversations.state import Change, Conversation
from pillion.core.call import Call, CallOptions
from pillion.core.caller import Credentials, EndUser, Principal
from pillion.core.operation import Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Hold, Verdict
from pillion.guards.allowlist import permit
from pillion.guards.changes import Changes
from pillion.guards.guard import GuardContext, decide
from pillion.guards.permitted import CallContext, Permitted
from pillion.identity.assertions import with_assertions
from pillion.listeners.options import asserting, options_in
from pillion.pipeline import STAGES, guards_for, recognised
from pillion.policy.capability import Capability
from pillion.policy.conditions import for_cel
from pillion.policy.policy import Policy
from pillion.policy.problems import Problem
from pillion.policy.rule_tests import RuleTest
from pillion.policy.rules import Agent
from pillion.stages.context import ContextLoader
from pillion.stages.conversation import ConversationUpdate, StoredResultLabels
from pillion.stages.deciding import Deciding
from pillion.stages.prompt_capture import UserPromptCapture
from pillion.stages.stage import Journey
from pillion.storage.keys import DataKey
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.values import replace

_SKIPPED = "skipped: it needs a running sidecar"
_SIMULATED = (ContextLoader, UserPromptCapture, StoredResultLabels, ConversationUpdate)


@dataclass
class DryRun:
    steps: list[tuple[str, str]] = field(default_factory=list)  # each guard, and what it made of the call
    capability: str | None = None
    rule: str | None = None
    refusal: Refusal | None = None
    call: Permitted | None = None  # as it would be sent or held

    @property
    def verdict(self) -> str:
        return self.refusal.code if self.refusal else "allow"

    @property
    def outgoing(self) -> Operation | None:
        return self.call.operation if self.call else None


@dataclass
class Simulation:
    """One agent's conversation, with the user, the time and the facts given instead of looked up."""

    policy: Policy
    agent: Agent
    user: EndUser | None = None
    now: float = field(default_factory=time.time)
    facts: dict[str, Any] = field(default_factory=dict)
    conversation: Conversation = field(default_factory=Conversation)
    key: DataKey = field(default_factory=DataKey.ephemeral)
    through: Sequence[str] = ()  # the flows that its calls are steps of

    def assume(self, labels: Iterable[str] = (), said: Sequence[str] = ()) -> None:
        self._add(Change(labels=dict.fromkeys(labels, ""), words=said))

    def judge(self, words: Sequence[str], data: Any, headers: Mapping[str, str]) -> DryRun:
        """Decides a call as the rules would with monitor mode off.

        `words` are a method and a URL; `tool`, a URL and a name; or `invoke` and a capability.
        """
        run = DryRun([("identity", f"{self.agent.name}, with the roles {', '.join(self.agent.roles)}")])
        try:
            principal = self._principal(Headers(headers))
            call = Call(
                operation=operation_of(self.policy, words, data, headers),
                caller=principal,
                options=CallOptions(through=self.through),
            )
        except Unreadable as error:
            run.refusal = Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
            return run
        except Refusal as refusal:
            run.refusal = refusal
            return run

        permitted = permit(self.policy, call, self.agent, principal, monitors=False)
        if rule := permitted.capability if isinstance(permitted, Permitted) else permitted.rule:
            run.capability, run.rule = rule.name if isinstance(rule, Capability) else None, str(rule.place)
        if isinstance(permitted, Permitted):
            run.steps.append(("allowlist", f"{permitted.capability.name} allows it, as a {permitted.effect}"))
            self._decide(recognised(permitted), run)
        else:
            run.steps.append(("allowlist", "refuses"))
            run.refusal = permitted.refusal
        return run

    def send(self, call: Permitted, result: Any) -> None:
        """Adds to the conversation what a call would, if it were sent and succeeded with this result."""
        call = replace(call, is_approved=bool(call.hold_reasons))
        if api := call.operation.model_api:
            request = as_document(call.original.headers, call.original.content(self.policy.config.max_body))
            self._add(Change(model_words=api.user_texts(request)))
        changes = Changes(GuardContext(call.capability, self.policy, self.key), call)
        self._add(changes.before_sending())
        self._add(
            replace(changes.from_result(result, self.now, has_succeeded=True), calls=changes.as_seen(result, self.now))
        )

    def _add(self, change: Change) -> None:
        self.conversation.apply(*self.conversation.news_in(change))

    def _principal(self, headers: Headers) -> Principal:
        said = asserting(Credentials(), headers).assertions
        principal = with_assertions(Principal(self.agent.name), self.agent, said, None)
        if "user" in self.agent.asserts:
            self.assume(said=[options_in(headers).user_request])
        return replace(principal, user=principal.user or self.user)

    def _decide(self, call: Permitted, run: DryRun) -> None:
        rule, fault = call.capability, None
        for name in (each for each in rule.facts if each not in self.facts):
            fault = Refusal(Code.FACT_UNAVAILABLE, f'The fact "{name}" was not given, and nothing is fetched here.')
        facts = {name: for_cel(value) for name, value in self.facts.items() if name in rule.facts}
        call = replace(call, context=CallContext(self.now, self.conversation, facts, fault))
        decision = decide(guards_for(GuardContext(rule, self.policy, self.key)), call, is_monitored=False)
        run.refusal = decision.refusal or decision.call.refusal_unless_repeat
        for stage in (each for each in STAGES if Journey.NEW in each.journeys and each.applies(rule, self.policy)):
            if stage is Deciding:
                run.steps += [(name, _said_by(verdict)) for name, verdict in decision.steps]
                if run.refusal:
                    return
            elif stage not in _SIMULATED:
                run.steps.append((stage.name, _SKIPPED))
        if rule.labels:
            run.steps.append(("labels", f"adds {', '.join(rule.labels)} to the conversation"))
        run.call = decision.call
        if approval := decision.call.approval:
            detail = f"It is held for an operator with the role {' or '.join(approval.roles)}."
            run.refusal = Refusal(
                Code.APPROVAL_PENDING, " ".join([detail, *(each.text for each in run.call.hold_reasons)])
            )


def _said_by(verdict: Verdict[Permitted]) -> str:
    if not isinstance(verdict, Hold):
        return verdict.note
    untrusted = [value for reason in verdict.reasons for value in reason.untrusted]
    return f"holds it, since it does not trust {', '.join(untrusted)}" if untrusted else "holds it"


def failed_tests(policy: Policy) -> Iterator[Problem]:
    key = DataKey.ephemeral()
    for test in policy.tests:
        if fault := _fault_in(test, policy, key):
            yield Problem(test.place, fault)


def _fault_in(test: RuleTest, policy: Policy, key: DataKey) -> str | None:
    agent = policy.agents.get(test.agent or "") or Agent.model_construct(
        name="the test", roles=test.roles, attributes=test.attributes, asserts=("conversation", "user")
    )
    user = EndUser(test.user.id, test.user.claims) if test.user else None
    simulation = Simulation(policy, agent, user, facts=dict(test.facts), key=key)
    simulation.assume(test.labels, test.said)
    simulation.now = test.now.timestamp() if test.now else simulation.now
    for number, step in enumerate(test.calls, 1):
        simulation.assume(step.labels, step.said)
        simulation.facts |= step.facts
        simulation.now = step.now.timestamp() if step.now else simulation.now
        run, which = (
            simulation.judge(step.call.split(), step.data, step.headers),
            f"step {number} of " * bool(test.steps),
        )
        if run.verdict != step.expect:
            why = run.refusal.detail if run.refusal else f"{run.capability} ({run.rule}) allows it."
            got = f'{which}the test of "{step.call}" expects {step.expect} and gets {run.verdict}'
            return f"{got}; fix the rule or the test. {why}"
        if step.capability not in (None, run.capability):
            return f'"{step.call}" is decided by {run.capability}, not by {step.capability}'
        if test.steps and run.call and (step.approve or not run.refusal):
            simulation.send(run.call, step.result)
    return None
