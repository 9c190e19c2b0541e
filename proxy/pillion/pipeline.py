"""The path of every call, whichever door it came through.

audit → identity → allowlist → the capability's chain of `GUARDS` → the hub
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from pillion.alerts.notifications import Notifications
from pillion.audit.recorder import Recorder
from pillion.call import Answer, Call
from pillion.guards.allowlist import permit
from pillion.guards.approval import ApprovalGuard
from pillion.guards.arguments import ArgumentsGuard
from pillion.guards.audit import Audited
from pillion.guards.budget import BudgetGuard
from pillion.guards.buffering import Buffering
from pillion.guards.credentials import UpstreamCredentials
from pillion.guards.deferring import deferred
from pillion.guards.graphql import GraphQlGuard
from pillion.guards.guard import Guard, GuardContext, Handler, Permitted
from pillion.guards.limits import Limits
from pillion.guards.listening import Listening
from pillion.guards.loops import LoopGuard
from pillion.guards.masking import AnswerMask, RequestMask
from pillion.guards.monitoring import Sightings, lenient
from pillion.guards.operations import OperationGuard
from pillion.guards.pins import PinGuard
from pillion.guards.reflection import Reflection
from pillion.guards.sql import SqlGuard
from pillion.guards.stateful import Lasting, Services, StatefulGuard
from pillion.guards.tokens import TokenGuard
from pillion.guards.unmasking import Unmasking
from pillion.guards.write_back import WriteBackGuard
from pillion.guards.writes import Writes
from pillion.identity.identities import Identities
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.policy.secrets import Secrets
from pillion.refusal import Refusal
from pillion.tasks.task import Task
from pillion.wire.headers import bearer_token, edited

# Outermost first. What stands after `Writes` happens once for each real send; what stands before it also sees replays.
GUARDS: tuple[type[Guard], ...] = (
    Limits,
    Buffering,
    GraphQlGuard,
    ArgumentsGuard,
    WriteBackGuard,
    RequestMask,  # before SQL is judged, since a mask's stars could open a comment
    SqlGuard,
    OperationGuard,
    ApprovalGuard,
    Listening,
    Reflection,
    AnswerMask,
    Sightings,
    LoopGuard,
    Writes,
    BudgetGuard,
    TokenGuard,
    Unmasking,
    UpstreamCredentials,
    PinGuard,
)


class RunFlow(Protocol):
    """Stands where a connector would, and makes its own calls through the pipeline."""

    async def run(self, pipeline: "Pipeline", call: Permitted) -> Answer: ...

    def outline(self) -> list[dict[str, Any]]: ...


def build_chain(setting: GuardContext, make: Callable[[type[Guard], Handler], Handler], last: Handler) -> Handler:
    for guard in reversed(GUARDS):
        if guard.applies(setting.capability, setting.policy):
            last = make(guard, last)
    return last


class Pipeline:
    """Serves calls under one version of the rules and secrets. A reload builds another."""

    def __init__(
        self,
        policy: Policy,
        secrets: Secrets,
        lasting: Lasting,
        flows: Mapping[str, RunFlow],
        latest: Callable[[], "Pipeline"],
    ) -> None:
        self._latest = latest
        self.policy = policy
        self.flows = flows
        self.identities = Identities(policy, secrets, lasting.key_sets)
        notices = Notifications(policy, secrets, lasting.hub.forwarder, lasting.ledger.in_background)
        self.services = Services(lasting, Recorder(lasting.audit, policy), secrets, notices)
        self.degradations = lasting.degradations
        self.ledger = lasting.ledger
        self.hub = lasting.hub
        self._audited = Audited(self.services, policy)
        self._chains = {id(capability): self._chain(capability) for capability in policy.capabilities.values()}

    @property
    def latest(self) -> "Pipeline":
        return self._latest()

    def handle(self, call: Call) -> Awaitable[Answer]:
        return self._audited(call, self.judge)

    def serve(self, call: Call, answer: Callable[[Agent], Awaitable[Answer]]) -> Awaitable[Answer]:
        """For a call that Pillion answers itself: it is audited and identified like any other."""
        return self._audited(call, lambda call: answer(self._identify(call)))

    def refuse(self, call: Call, refusal: Refusal) -> Awaitable[Answer]:
        async def refuse(_: Agent) -> Answer:
            raise refusal

        return self.serve(call, refuse)

    async def judge(self, call: Call) -> Answer:
        """Everything but audit, so it is for `handle` and `serve` to call."""
        permitted = permit(self.policy, self._without_own_token(call), self._identify(call))
        if (call.asks or "prefer" in call.headers) and not call.is_a_task:
            permitted = await deferred(permitted, self.policy)
        if not (chain := self._chains.get(id(permitted.capability))):  # a tunnel's, or an MCP session's
            chain = self._chains[id(permitted.capability)] = self._chain(permitted.capability)
        return await chain(permitted)

    def is_in_charge_of(self, task: Task) -> bool:
        """In a fleet, a task that these rules know nothing of is left to the sidecars whose rules do."""
        return not self.ledger.is_shared or (
            task.agent in self.policy.agents and task.capability in self.policy.capabilities
        )

    def would_treat_alike(self, earlier: "Pipeline", call: Call) -> bool:
        """Whether a long-lived call that `earlier` let in would be let in now, by the same rule."""
        try:
            now, then = (permit(p.policy, call, p.identities.agent(call.caller)) for p in (self, earlier))
        except Refusal:
            return False
        return now.agent.facts == then.agent.facts and now.capability.is_equivalent_to(then.capability)

    def _identify(self, call: Call) -> Agent:
        try:
            agent, call.trail.claims = self.identities.with_claims(call.caller)
        except Refusal as unknown:
            raise call.fault or unknown from None  # the fault may be what hid the credentials
        call.trail.agent, call.trail.roles = agent.name, agent.roles
        if call.trail.claims:
            call.trail.notes["subject"] = self.services.recorder.redactor.text(call.trail.subject)
        if call.fault:
            raise call.fault
        if self.degradations.by_agent:
            self.degradations.admit(call, agent.name)
        return agent

    def _without_own_token(self, call: Call) -> Call:
        tokens = map(bearer_token, call.headers.getall("authorization", ()))
        if any(token and self.identities.is_pillions(token) for token in tokens):
            return replace(call, headers=edited(call.headers, drop=["authorization"]))
        return call

    def _chain(self, capability: Capability) -> Handler:
        lasting = self.services.lasting
        setting = GuardContext(capability, self.policy, lasting.ledger.key)

        def make(guard: type[Guard], onward: Handler) -> Handler:
            def build(onward: Handler) -> Handler:
                if issubclass(guard, StatefulGuard):
                    return guard(setting, onward, self.services)
                return guard(setting, onward)

            is_lenient = self.policy.monitored and guard.yields_to_monitor(capability)
            return lenient(build, onward) if is_lenient else build(onward)

        def send(call: Permitted) -> Awaitable[Answer]:
            return lasting.hub.send(call, capability, call.effect, call.agent, self.policy)

        flow = self.flows.get(capability.name)
        return build_chain(setting, make, partial(flow.run, self) if flow else send)
