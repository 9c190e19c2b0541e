"""Loads what a call's guards need beyond the call itself: the time, the conversation, and the facts."""

from dataclasses import dataclass

from pillion import clock
from pillion.conversations.registry import Conversations, id_of
from pillion.core.offload import offload_if_large
from pillion.core.result import Result
from pillion.core.verdict import Allow
from pillion.guards.arguments import ArgumentsGuard
from pillion.guards.permitted import CallContext, Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.facts import FactFetcher
from pillion.stages.stage import Journey, Stage
from pillion.wire.values import replace


@dataclass
class ContextLoader(Stage):
    conversations: Conversations
    facts: FactFetcher

    name = "context"
    journeys = Journey.SENT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.reads_context

    async def __call__(self, call: Permitted) -> Result:
        if call.capability.facts:
            call = await self._with_facts(call)
        return await self.onward(await self._with_conversation(call))

    async def _with_conversation(self, call: Permitted) -> Permitted:
        context: CallContext = replace(call.context, now=clock.now())
        if call.capability.reads_conversation:
            context = replace(context, conversation=await self.conversations.state_of(id_of(call.principal)))
            if labels := context.conversation.summary.labels:
                call.audit.notes["labels"] = list(labels)
        return replace(call, context=context)

    async def _with_facts(self, call: Permitted) -> Permitted:
        checked = await self._with_conversation(call)
        if call.capability.reads_arguments:
            verdict = await offload_if_large(
                call.operation.weight, lambda: ArgumentsGuard(self.context).verdict_on(checked)
            )
            if not isinstance(verdict, Allow):  # it is about to be refused for that, so nothing is looked up
                return call
            checked = verdict.call
        call.audit.notes.setdefault("trace", call.id)
        facts, fault = await self.facts.fetch_all(checked)
        return replace(call, context=replace(call.context, facts=facts, fault=fault))
