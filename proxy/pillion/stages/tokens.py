"""Notes the tokens that a call to a model used, and refuses one that its budget has no room for.

The use is known only afterwards, so an estimate is reserved first, and then exchanged for what the model reports.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pillion.core.errors import refusal_of
from pillion.core.models import Meter, Settle, Usage
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal, unsent_for_want_of_a_store
from pillion.core.result import Result
from pillion.guards.arguments import UNITS
from pillion.guards.permitted import Permitted
from pillion.metrics import CallMetrics
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.token_budgets import Price
from pillion.stages.budget import Budgets, account_of
from pillion.stages.stage import Stage, enforce
from pillion.storage.files import StoreError
from pillion.tasks.spending import Spending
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
        if operation.target.method in ("GET", "HEAD", "DELETE"):  # it fetches a response that has been counted
            return await self.onward(call)
        try:
            meter = await offload_if_large(
                operation.weight, partial(operation.model_api.meter, operation, self.max_body)
            )
            settle = await self._reserve(call, meter)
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

    async def _reserve(self, call: Permitted, meter: Meter) -> Settle:
        notes, most, reserved = call.audit.notes, Usage(meter.prompt_tokens, meter.most_output), list[_Account]()
        for account in list(self._accounts(call, meter.model)):
            if await account.spending.reserve(account.entry, min(account.cost(most), _ANY_AMOUNT), account.most):
                reserved.append(account)
                continue
            for earlier in reserved if not call.is_monitored else ():
                await earlier.spending.release(earlier.entry)
            enforce(call, await account.refusal(call, most))
            reserved.append(account)

        async def settle(reported: Usage, estimated: Usage) -> None:
            used = Usage(reported.input or estimated.input, max(reported.output, estimated.output))
            notes.update(input_tokens=used.input, output_tokens=used.output)
            if used != reported:
                notes["tokens_estimated"] = True
            for direction, count in used._asdict().items():
                self.metrics.tokens.labels(call.agent.name, call.capability.name, direction).inc(count)
            for account in reserved:
                notes.update({"cost": account.cost(used) / UNITS} if account.price else {})
                with suppress(StoreError):  # the estimate then stays spent
                    if await account.spending.reserve(f"{account.entry}:used", account.cost(used), _ANY_AMOUNT):
                        await account.spending.release(account.entry)

        return settle

    def _accounts(self, call: Permitted, model: str) -> Iterator["_Account"]:
        if not (rule := call.capability.token_budget):
            return
        if rule.max:
            yield _Account(
                self.budgets(f"tokens:{account_of(call, rule)}", rule.per), call.id, math.floor(rule.max), rule.per
            )
        if not rule.max_cost:
            return
        routes, connectors = call.capability.routes, self.context.policy.config.connectors
        model = getattr(connectors[routes.first], "model", model) if routes else model  # the config's, if it names one
        if not (price := rule.price_of(model)):
            priced = ", ".join(rule.prices)
            detail = f"Nothing was sent: {call.capability.name} has prices only for {priced}. Use one of those."
            enforce(call, Refusal(Code.BAD_ARGUMENTS, detail))
            return
        spending = self.budgets(f"cost:{account_of(call, rule)}", rule.per)
        yield _Account(spending, f"{call.id}:cost", round(rule.max_cost * UNITS), rule.per, price)


class _Account(NamedTuple):
    """A sum of tokens, or with a price a sum of money in millionths."""

    spending: Spending
    entry: str
    most: int
    per: float
    price: Price | None = None

    def cost(self, usage: Usage) -> int:
        return (
            math.ceil(usage.input * self.price.input + usage.output * self.price.output) if self.price else sum(usage)
        )

    async def refusal(self, call: Permitted, usage: Usage) -> Refusal:
        amounts = self.most, max(self.most - await self.spending.total(), 0), self.cost(usage)
        most, left, needed = (f"{each / UNITS:,.6g}" if self.price else f"{each:,}" for each in amounts)
        allowed = f"a cost of {most}" if self.price else f"{most} tokens"
        detail = (
            f"Nothing was sent: {call.capability.name} allows {allowed} in {self.per / 3600:.3g} h. "
            f"{left} are left, and this call could take {needed}."
        )
        return Refusal(Code.OVER_BUDGET, detail)
