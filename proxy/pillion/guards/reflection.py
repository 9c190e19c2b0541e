"""Refuses a call that a model finds the user's request does not need. Its "yes" grants nothing."""

import asyncio

from pillion.call import Answer
from pillion.connectors.hub import errand
from pillion.connectors.models import consult
from pillion.guards.guard import Permitted
from pillion.guards.judging import question, verdict
from pillion.guards.stateful import StatefulGuard
from pillion.policy.capability import Capability, Reflect
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.chats import Usage

AS_FLOW = "reflect as"  # how a flow asks for its own check on a call that it makes


class Reflection(StatefulGuard):
    name = "reflection"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        is_a_step = any(capability.name in flow.uses for flow in policy.flows.values())
        return bool(capability.reflect or is_a_step) and capability.name not in policy.flows

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        flow = self._setting.policy.flows.get(call.asked(AS_FLOW) or "")
        rule = call.capability.reflect or (flow and flow.reflect)
        if rule and not call.is_a_task:  # a task was judged when it was taken
            if not (request := self._lasting.requests.behind(call)):
                detail = "Nothing was sent: this needs the user's request. Send it in the header Pillion-User-Request."
                raise Refusal(Code.NOT_NEEDED, detail)
            if not await self._is_needed(call, rule, request):
                detail = (
                    f"The user's request does not need {call.capability.name}, so it was not called. Do without it."
                )
                raise Refusal(Code.NOT_NEEDED, detail)
        return await self._next(call)

    async def _is_needed(self, call: Permitted, rule: Reflect, request: str) -> bool:
        redactor, capability, hub = self._services.recorder.redactor, call.capability, self._lasting.hub
        place = "" if call.is_served else f"{call.method} {redactor.place_of(call)}"
        arguments = f"{place} {redactor.body(call.headers, call.content) if call.body else ''}".strip()
        try:
            async with asyncio.timeout(rule.timeout):
                offer = None if capability.description else await hub.offer_for(capability)
                description = redactor.text(offer.description if offer else capability.description)
                asked = question(redactor.text(request), capability.name, description, arguments)
                invocation = errand(rule.model, asked, rule.timeout, self._setting.policy, call.agent.name)
                answer = await consult(hub.slots[rule.model], invocation)
        except (Refusal, TimeoutError, KeyError) as error:
            raise _failed(rule, error.detail if isinstance(error, Refusal) else "It gave no answer in time.") from None
        call.trail.notes |= {"judge": rule.model, "judge_tokens": sum(Usage().with_report(answer))}
        if (is_needed := verdict(answer)) is None:
            raise _failed(rule, "Its answer was neither yes nor no.")
        return is_needed


def _failed(rule: Reflect, why: str) -> Refusal:
    return Refusal(Code.UPSTREAM_FAILED, f"Nothing was sent: the judge {rule.model} failed. {why}", retryable=True)
