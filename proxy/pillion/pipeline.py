"""The path of every call, whichever listener it came through.

audit → identify → match → the capability's chain of `STAGES`, one of which runs its `GUARDS` → the hub
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from pillion.alerts.notifications import Notifications
from pillion.audit.ids import stored_form
from pillion.audit.recorder import Recorder
from pillion.connectors.hub import Hub
from pillion.conversations.state import Change
from pillion.core.buffers import Reservation
from pillion.core.call import AuditDraft, Call
from pillion.core.caller import Credentials, Principal
from pillion.core.errors import unreadable_as
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.allowlist import permit
from pillion.guards.approval import ApprovalGuard
from pillion.guards.arguments import ArgumentsGuard
from pillion.guards.callbacks import callback_of
from pillion.guards.conditions import ConditionGuard
from pillion.guards.destinations import DestinationGuard
from pillion.guards.git import GitGuard
from pillion.guards.graphql import GraphQlGuard
from pillion.guards.guard import Guard, GuardContext
from pillion.guards.masking import RequestMask
from pillion.guards.overrides import OverrideGuard
from pillion.guards.permitted import Permitted
from pillion.guards.requirements import FactsGuard, RequirementGuard
from pillion.guards.served import ServedGuard
from pillion.guards.sql import SqlGuard
from pillion.guards.visibility import VisibilityGuard
from pillion.guards.write_back import WriteBackGuard
from pillion.identity.identities import Identities
from pillion.policy.alerts import Level
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.policy.secrets import Secrets
from pillion.protocols.facts import read_of
from pillion.protocols.http.aws import AwsRequest
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.models.api import as_model_call
from pillion.rule_watch import RuleWatch
from pillion.stages.alarms import Alarms
from pillion.stages.audit import Audited
from pillion.stages.budget import ArgumentBudget
from pillion.stages.buffering import Buffering
from pillion.stages.context import ContextLoader
from pillion.stages.conversation import ConversationUpdate, StoredResultLabels
from pillion.stages.credentials import RuleCredentials
from pillion.stages.deciding import Deciding
from pillion.stages.facts import FactFetcher
from pillion.stages.given_masks import GivenMaskCheck
from pillion.stages.ledger.outcomes import stored_result
from pillion.stages.ledger.queue import TaskQueue
from pillion.stages.ledger.resumption import Resumption
from pillion.stages.ledger.retry_guard import RetryGuard
from pillion.stages.ledger.sender import TaskSender
from pillion.stages.limits import RateLimits
from pillion.stages.listings import ListFilter
from pillion.stages.loops import LoopGuard
from pillion.stages.pins import PinCheck, Pinning
from pillion.stages.prompt_capture import UserPromptCapture
from pillion.stages.reflection import Reflection
from pillion.stages.response_mask import ResponseMask
from pillion.stages.sampling import SensitiveDataSampler
from pillion.stages.schemas import SchemaLoader
from pillion.stages.stage import Handler, Journey, Stage
from pillion.stages.tokens import TokenBudget
from pillion.stages.unmasking import Unmasking
from pillion.state import SharedState
from pillion.tasks.ledger import Ledger
from pillion.tasks.task import Task
from pillion.wire.headers import bearer_token, edited
from pillion.wire.values import replace

C = TypeVar("C", bound=Call)

GUARDS: tuple[type[Guard], ...] = (
    OverrideGuard,
    GitGuard,
    VisibilityGuard,
    GraphQlGuard,
    ArgumentsGuard,
    FactsGuard,
    ConditionGuard,
    RequirementGuard,
    DestinationGuard,
    WriteBackGuard,
    RequestMask,  # before SQL is judged, since a mask's stars could open a comment
    SqlGuard,
    ServedGuard,
    ApprovalGuard,
)

# Outermost first, each with what it depends on. What stands after the ledger's two happens once for each real send;
# what stands before them also sees replays.
STAGES: dict[type[Stage], Callable[["Pipeline", GuardContext], tuple[object, ...]]] = {
    RateLimits: lambda p, _: (p.state.rates,),
    Buffering: lambda p, _: (),
    SchemaLoader: lambda p, _: (p.hub,),
    ContextLoader: lambda p, context: (p.state.conversations, FactFetcher(context, p.read_fact)),
    Deciding: lambda _, context: (guards_for(context),),
    GivenMaskCheck: lambda p, _: (p.state.given_masks,),
    UserPromptCapture: lambda p, _: (p.state.requests, p.state.conversations),
    Reflection: lambda p, _: (p.state.requests, p.hub, p.recorder.redactor),
    ListFilter: lambda p, _: (p.pins,),
    ResponseMask: lambda p, _: (p.state.given_masks,),
    SensitiveDataSampler: lambda p, _: (),
    LoopGuard: lambda p, _: (p.state.streaks,),
    StoredResultLabels: lambda p, _: (p.state.conversations,),
    RetryGuard: lambda p, _: (p.ledger, p.sender, p.queue),
    Resumption: lambda p, _: (p.ledger, p.sender, p.queue),
    ArgumentBudget: lambda p, _: (p.state.budgets,),
    TokenBudget: lambda p, _: (p.state.budgets, p.state.metrics),
    ConversationUpdate: lambda p, _: (p.state.conversations,),
    Unmasking: lambda p, _: (),
    RuleCredentials: lambda p, _: (p.secrets,),
    Pinning: lambda p, _: (p.hub, p.pins),
}


def guards_for(context: GuardContext, *, is_for_a_fact: bool = False) -> list[Guard]:
    kinds = (guard for guard in GUARDS if guard.checks_facts or not is_for_a_fact)
    return [guard(context) for guard in kinds if guard.applies(context.capability, context.policy)]


def recognised(call: Permitted) -> Permitted:
    """Marks a call to a model or to AWS as one, which only its capability can settle."""
    rule, operation = call.capability, call.operation
    if isinstance(rule, ProxiedCapability) and rule.aws:
        with unreadable_as(Code.NOT_ALLOWED, "Nothing was sent"):
            operation = AwsRequest.of(operation, may_copy=rule.aws.may_copy)
    operation = as_model_call(operation, is_known_to_be_one=rule.is_for_a_model)
    return call if operation is call.operation else replace(call, operation=operation, original=operation)


class RunFlow(Protocol):
    """Stands where a connector would, and makes its own calls through the pipeline."""

    async def run(self, pipeline: "Pipeline", call: Permitted) -> Result: ...

    def outline(self) -> list[dict[str, Any]]: ...


FlowsByTeam = Mapping[str, Mapping[str, RunFlow]]


class Pipeline:
    """Serves calls under one version of the rules and secrets. A reload builds another.

    The central pipeline holds one for each team, and a listener starts a call by asking it for the caller's.
    """

    state: SharedState
    secrets: Secrets
    hub: Hub
    ledger: Ledger
    recorder: Recorder
    pins: PinCheck
    sender: TaskSender
    queue: TaskQueue

    def __init__(
        self,
        policy: Policy,
        secrets: Secrets,
        state: SharedState,
        flows: FlowsByTeam,
        latest: Callable[[], "Pipeline"],
    ) -> None:
        self.policy, self.secrets, self.state, self._latest = policy, secrets, state, latest
        self.flows = flows[policy.team]
        self.teams = {name: Pipeline(each, secrets, state, flows, latest) for name, each in policy.teams.items()}
        self.ledger, self.hub, self.degradations = state.ledger, state.hub, state.degradations
        self.identities = Identities(policy, secrets, state.key_sets)
        self.recorder = recorder = Recorder(state.audit, policy)
        self.pins = PinCheck(state.metrics)
        state.conversations.limits = policy.config.conversations
        notifications = Notifications(policy, secrets, state.hub.forwarder, state.ledger.in_background)
        self.sender = TaskSender(state.ledger, recorder, state.degradations, policy.config.max_body)
        self.queue = TaskQueue(state.ledger, recorder.redactor, state.degradations, notifications)
        alarms = Alarms(policy, state.windows, state.degradations, state.metrics, notifications, recorder)
        self._audited = Audited(recorder, state.metrics, state.in_flight, alarms if policy.alerts else None)
        self._chains: dict[tuple[int, Journey], Handler] = {}

    @property
    def latest(self) -> "Pipeline":
        return self._latest().of_team(self.policy.team)

    def of_team(self, team: str) -> "Pipeline":
        return self.teams.get(team, self)

    def for_agent(self, name: str) -> "Pipeline":
        return self.of_team(self.policy.for_agent(name).team)

    def for_caller(self, caller: Credentials | Principal) -> "Pipeline":
        """Finds the pipeline of the team that a caller claims to be of. That pipeline then checks the claim."""
        if not self.teams:
            return self
        if isinstance(caller, Principal):
            return self.for_agent(caller.agent)
        if caller.name or caller.token is None:
            return self.for_agent(caller.name or self.policy.config.default_agent or "")
        fitting = [each for each in (self, *self.teams.values()) if each.identities.has_an_agent_for(caller.token)]
        return fitting[0] if len(fitting) == 1 else self

    def reservation(self, call: Call) -> Reservation:
        """Counts the bodies that a call buffers against `max_buffered`. A listener enters it before it reads any."""
        return Reservation(
            self.state.buffers,
            self.policy.config.max_buffered,
            partial(self._name_of_agent, call),
            lambda: call.disconnect.is_survived,  # a write that has been sent must not lose its response
        )

    def _name_of_agent(self, call: Call) -> str:
        with suppress(Refusal):
            return self.identities.agent(call.caller).name
        return ""

    def handle(self, call: Call) -> Awaitable[Result]:
        return self._audited(call, self._judge)

    def serve(self, call: Call, respond: Callable[[Agent, Principal], Awaitable[Result]]) -> Awaitable[Result]:
        """Identifies and audits a call that Pillion answers itself."""
        return self._audited(call, lambda call: self._identified(call, respond))

    def refuse(self, call: Call, refusal: Refusal) -> Awaitable[Result]:
        async def refuse(*_: object) -> Result:
            raise refusal

        return self.serve(call, refuse)

    def preview(self, call: Call) -> Permitted | None:
        """Finds the rule that would judge a call, for a listener that needs it to read the call. It records nothing."""
        with suppress(Refusal):
            agent, principal = self.identities.identify(call.caller)
            verdict = permit(self.policy, call, agent, principal)
            if isinstance(verdict, Permitted) and not self.degradations.is_at_least(agent.name, Level.BLOCK):
                return verdict
        return None

    def refuse_unless_allowed(self, call: Call) -> Awaitable[Result]:
        """Audits and raises the refusal of a call that `preview` has found no rule for. It never sends the call."""

        async def refuse(agent: Agent, principal: Principal) -> Result:
            self.match(call, agent, principal)
            raise Refusal(Code.OVERLOADED, "The agent's standing has just changed. Make the same call again.")

        return self.serve(call, refuse)

    def upstream_of(self, call: Permitted) -> Callable[[HttpRequest], Awaitable[Result]]:
        """Returns a function that makes Pillion's own reads of a call's upstream, with the rule's credentials."""
        context = GuardContext(call.capability, self.policy, self.ledger.key)
        send = RuleCredentials(context, partial(self.hub.send, policy=self.policy), self.secrets)

        async def read(request: HttpRequest) -> Result:
            if self.policy.matcher.denial(request.method, request.url):
                raise Refusal(Code.NOT_ALLOWED, "A deny rule forbids this URL.")
            return await send(self._without_own_token(replace(call, operation=request, effect=Effect.READ)))

        return read

    def match(self, call: Call, agent: Agent, principal: Principal) -> Permitted:
        """Finds the call's capability, or raises the allowlist's refusal."""
        verdict = permit(self.policy, call, agent, principal)
        if rule := verdict.capability if isinstance(verdict, Permitted) else verdict.rule:
            call.audit.capability, call.audit.rule = (
                rule.name if isinstance(rule, Capability) else None,
                str(rule.place),
            )
        if not isinstance(verdict, Permitted):
            raise verdict.refusal
        return recognised(verdict)

    def fetch(self, stored: Call, agent: Agent, principal: Principal) -> Awaitable[Result]:
        """Gives a task's stored result as the rules in force let its agent see it. The caller audits it."""
        stored.audit.notes["replayed"] = True
        permitted = self.match(stored, agent, principal)
        return self._chain(permitted.capability, Journey.FETCHED)(permitted)

    def read_fact(
        self, parent: Permitted, name: str, source: Capability, arguments: dict[str, Any], withheld: set[str]
    ) -> Awaitable[Result]:
        """Makes the read that a fact needs, as an audited call of the same agent. Raises `Unreadable` at once."""
        notes = {"trace": parent.audit.notes["trace"], "fact": name}
        about = AuditDraft(
            agent=parent.agent.name, conversation=parent.audit.conversation, user=parent.audit.user, notes=notes
        )
        about.capability, about.rule = source.name, str(source.place)
        call = Call(
            operation=read_of(source, arguments), caller=parent.principal, audit=about, disconnect=parent.disconnect
        )

        shown = read_of(source, arguments | dict.fromkeys(withheld, "REDACTED")) if withheld else call.operation

        def send(_: Call) -> Awaitable[Result]:
            verdict = permit(self.policy, call, parent.agent, parent.principal, granted=source)
            if not isinstance(verdict, Permitted):
                raise verdict.refusal
            return self._chain(source, Journey.FACT)(recognised(verdict))

        return self._audited(replace(call, operation=shown), send)

    def is_in_charge_of(self, task: Task) -> bool:
        """Reports whether this sidecar should handle a task.

        In a fleet, a task that these rules know nothing of is left to the sidecars whose rules do.
        """
        policy = self.policy.for_agent(task.agent)
        return not self.ledger.is_shared or (task.agent in policy.agents and task.capability in policy.capabilities)

    def _judge(self, call: Call) -> Awaitable[Result]:
        return self._identified(call, partial(self._send, self._without_own_token(call)))

    def _identified(self, call: Call, then: Callable[[Agent, Principal], Awaitable[Result]]) -> Awaitable[Result]:
        """Identifies a call, keeps its conversation alive, and adds what the user said to it."""
        agent, principal = self._identify(call)
        if not (self.policy.tracks_conversations and (tracking := self.policy.tracking(agent)).is_on):
            return then(agent, principal)
        conversations, said = self.state.conversations, call.options.user_request
        if conversations.is_due_a_touch(principal):
            self.ledger.in_background(conversations.touch(principal))

        async def after_listening() -> Result:
            await conversations.add(principal, Change(words=[said]))
            return await then(agent, principal)

        counts = said and tracking.words and "user" in agent.asserts and not call.is_internal
        return after_listening() if counts else then(agent, principal)

    def _send(self, call: Call, agent: Agent, principal: Principal) -> Awaitable[Result]:
        permitted = self.match(call, agent, principal)
        if call.options.callback and not call.task:
            callback_of(permitted, self.policy)
        chain = self._chain(permitted.capability, Journey.RESUMED if call.task else Journey.NEW)
        if not call.operation.is_long_lived:
            return chain(permitted)
        return RuleWatch(call, permitted, self.policy, self._rules_in_force, self.degradations).around(chain)

    def _rules_in_force(self) -> tuple[Policy, Identities]:
        return self.latest.policy, self.latest.identities

    def _identify(self, call: Call) -> tuple[Agent, Principal]:
        try:
            agent, principal = self.identities.authenticate(call.caller)
        except Refusal as unknown:
            raise call.fault or unknown from None  # the fault may be what hid the credentials
        call.audit.agent, call.audit.roles = agent.name, agent.roles
        if principal.claims:
            call.audit.notes["subject"] = self.recorder.redactor.text(principal.subject)
        if call.fault:
            raise call.fault
        self.state.in_flight.admit(agent.name, call.id, self.policy.config.max_pending_requests)
        principal = self.identities.with_assertions(call.caller, agent, principal)
        if principal.user or principal.conversation.name:
            call.audit.conversation = stored_form(principal.conversation.name, self.ledger.key)
            call.audit.user = stored_form(principal.user_id, self.ledger.key)
        if self.degradations.by_agent:
            self.degradations.admit(call, agent.name)
        return agent, principal

    def _without_own_token(self, call: C) -> C:
        headers = call.operation.headers
        for token in map(bearer_token, headers.getall("authorization", ())):
            if token and self.identities.is_pillions(token):
                return replace(call, operation=call.operation.with_headers(edited(headers, drop=["authorization"])))
        return call

    def _chain(self, capability: Capability, journey: Journey) -> Handler:
        """Builds a capability's chain on first use, and keeps it."""
        if known := self._chains.get((id(capability), journey)):
            return known
        context = GuardContext(capability, self.policy, self.ledger.key)
        flow = self.flows.get(capability.name)
        sending = partial(flow.run, self) if flow else partial(self.hub.send, policy=self.policy)
        chain: Handler = self._stored_result if journey is Journey.FETCHED else sending
        for stage, needs in reversed(STAGES.items()):
            if journey in stage.journeys and stage.applies(capability, self.policy):
                is_for_a_fact = stage is Deciding and journey is Journey.FACT
                arguments = (guards_for(context, is_for_a_fact=True),) if is_for_a_fact else needs(self, context)
                if stage is not Deciding or arguments[0]:
                    chain = stage(context, chain, *arguments)
        self._chains[id(capability), journey] = chain
        return chain

    async def _stored_result(self, call: Permitted) -> Result:
        if not (task := call.task and await self.ledger.store.by_id(call.task.id)):
            raise Refusal(Code.NOT_ALLOWED, "This task has been forgotten.", status=404)
        return await stored_result(call, task, self.ledger)
