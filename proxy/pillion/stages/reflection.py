"""Refuses a call that a model finds the user's request does not need. The model's "yes" grants nothing."""

import asyncio
from dataclasses import dataclass

from pillion.audit.redaction import Redactor
from pillion.connectors.hub import Hub
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability, Reflect
from pillion.policy.policy import Policy
from pillion.stages.judge_prompt import question, verdict
from pillion.stages.stage import Journey, Stage, enforce
from pillion.stages.user_requests import UserRequests


@dataclass
class Reflection(Stage):
    requests: UserRequests
    hub: Hub
    redactor: Redactor

    name = "reflection"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        is_a_step = any(capability.name in flow.uses for flow in policy.flows.values())
        return bool(capability.reflect or is_a_step) and capability.name not in policy.flows

    async def __call__(self, call: Permitted) -> Result:
        if call.refusal_unless_repeat:  # it will not be sent in any case
            return await self.onward(call)
        flow = self.context.policy.flows.get(call.options.reflecting_flow or "")
        if (rule := call.capability.reflect or (flow and flow.reflect)) and (refusal := await self._judged(call, rule)):
            enforce(call, refusal)
        return await self.onward(call)

    async def _judged(self, call: Permitted, rule: Reflect) -> Refusal | None:
        if not (request := self.requests.behind(call)):
            detail = "Nothing was sent: this needs the user's request. Send it in the header Pillion-User-Request."
            return Refusal(Code.NOT_NEEDED, detail)
        try:
            async with asyncio.timeout(rule.timeout):
                asked = await self._question(call, request)
                said, usage = await self.hub.ask_model(
                    rule.model, asked, rule.timeout, self.context.policy, call.agent.name
                )
        except (Refusal, TimeoutError) as error:
            return _failed(rule, error.detail if isinstance(error, Refusal) else "It gave no answer in time.")
        call.audit.notes |= {"judge": rule.model, "judge_tokens": sum(usage)}
        if (is_needed := verdict(said)) is None:
            return _failed(rule, "Its answer was neither yes nor no.")
        detail = f"The user's request does not need {call.capability.name}, so it was not called. Do without it."
        return None if is_needed else Refusal(Code.NOT_NEEDED, detail)

    async def _question(self, call: Permitted, request: str) -> list[dict[str, str]]:
        redactor, capability, operation = self.redactor, call.capability, call.operation
        place = "" if capability.is_served else f"{operation.target.method} {redactor.place_of(operation)}"
        body = redactor.body(operation.headers, operation.body) if isinstance(operation.body, bytes) else ""
        offer = None if capability.description else await self.hub.offer_for(capability)
        description = redactor.text(offer.description if offer else capability.description)
        return question(redactor.text(request), capability.name, description, f"{place} {body}".strip())


def _failed(rule: Reflect, why: str) -> Refusal:
    return Refusal(Code.UPSTREAM_FAILED, f"Nothing was sent: the judge {rule.model} failed. {why}", retryable=True)
