"""Notes the tokens that a call to a model used, and refuses one that its budget has no room for.

The use is known only afterwards, so an estimate is reserved first, and then exchanged for what the model reports.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pillion.core.errors import refusal_of
from pillion.core.models import Settle, Usage
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal, unsent_for_want_of_a_store
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.metrics import CallMetrics
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.budget import Budgets, account_of
from pillion.stages.stage import Stage, enforce
from pillion.storage.files import StoreError
from pillion.wire.errors import Unreadable
from pillion.wire.values import replace

_ANY_AMOUNT = 2**62


@dataclass
class TokenBudget(Stage):
    budgets: Budgets
    metrics: CallMetrics

    name = "tokens"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.is_for_a_model

    async def __call__(self, call: Permitted) -> Result:
        operation = call.operation
        assert operation.model_api
        try:
            meter = await offload_if_large(
                operation.weight, partial(operation.model_api.meter, operation, self.max_body)
            )
            settle = await self._reserve(call, meter.most_tokens)
        except Unreadable as error:
            enforce(
                call, refusal_of(error, Code.BAD_ARGUMENTS, "This call's tokens are counted, and it cannot be read")
            )
            return await self.onward(call)
        except StoreError:
            raise unsent_for_want_of_a_store() from None
        try:
            return await meter.counted(await self.onward(replace(call, operation=meter.operation)), settle)
        except BaseException as error:
            may_have_run = not isinstance(error, Refusal) or error.sent
            await settle(Usage(), Usage(meter.prompt_tokens if may_have_run else 0))
            raise

    async def _reserve(self, call: Permitted, estimate: int) -> Settle:
        rule, notes = call.capability.token_budget, call.audit.notes
        spending = rule and self.budgets(f"tokens:{account_of(call, rule)}", rule.per)
        if rule and spending and not await spending.reserve(call.id, min(estimate, _ANY_AMOUNT), math.floor(rule.max)):
            detail = (
                f"Nothing was sent: {call.capability.name} allows {rule.max:,.0f} tokens in {rule.per / 3600:.3g} h. "
                f"{max(rule.max - await spending.total(), 0):,.0f} are left, and this call could take {estimate:,}."
            )
            enforce(call, Refusal(Code.OVER_BUDGET, detail))

        async def settle(reported: Usage, estimated: Usage) -> None:
            used = Usage(reported.input or estimated.input, max(reported.output, estimated.output))
            notes.update(input_tokens=used.input, output_tokens=used.output)
            if used != reported:
                notes["tokens_estimated"] = True
            for direction, count in used._asdict().items():
                self.metrics.tokens.labels(call.agent.name, call.capability.name, direction).inc(count)
            with suppress(StoreError):  # the estimate then stays spent
                if spending and await spending.reserve(f"{call.id}:used", sum(used), _ANY_AMOUNT):
                    await spending.release(call.id)

        return settle
