"""Limits the sum of an argument over time. It stands inside the ledger, so a replay spends nothing."""

import math
import re
from contextlib import suppress
from decimal import Decimal

from pillion.call import NOT_CARRIED_OUT, Answer
from pillion.guards.guard import Permitted
from pillion.guards.stateful import StatefulGuard, unsent_for_want_of_a_store
from pillion.policy.arguments import Allowance, Budget
from pillion.policy.capability import Capability, Retry
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.tasks.spending import Spending
from pillion.wire import exact_json
from pillion.wire.arguments import member

_UNITS = 10**6  # sums are kept in millionths, where they are exact
_DECIMAL = re.compile(r"[0-9]{1,20}(?:\.[0-9]{1,20})?")


def amount_of(call: Permitted, budget: Budget) -> int:
    value: object = call.values
    for name in budget.argument.split("."):
        value = member(value, name)
    is_declared_text = isinstance(value, str) and call.capability.params and _DECIMAL.fullmatch(value)
    if isinstance(value, bool) or not (is_declared_text or (isinstance(value, int | float) and 0 <= value < math.inf)):
        raise Refusal(Code.BAD_ARGUMENTS, f'"{budget.argument}" counts against a budget: give a number, zero or more.')
    if not isinstance(value, str) and not value:
        return 0
    amount = Decimal(value if isinstance(value, str) else exact_json.dumps(value))
    return math.ceil(min(amount, Decimal(budget.max) * 2) * _UNITS)


def account_of(call: Permitted, allowance: Allowance) -> str:
    return call.capability.name if allowance.shared else f"{call.capability.name}/{call.agent.name}"


class BudgetGuard(StatefulGuard):
    name = "budget"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.budget)

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        capability, budget = call.capability, call.capability.budget
        assert budget
        spending = self._lasting.budgets(account_of(call, budget), budget.per)
        entry = call.trail.task_id or call.trail.call_id
        try:
            is_counted = await spending.has(entry)  # by an earlier attempt, which may have happened
            if not is_counted:
                await _reserve(call, budget, spending, entry)
        except StoreError:
            raise unsent_for_want_of_a_store() from None
        if is_counted:
            return await self._next(call)
        happened = True
        try:
            answer = await self._next(call)
            declining = (*NOT_CARRIED_OUT, *(capability.retry or Retry()).safe_statuses)
            happened = not (400 <= answer.status < 500 or answer.status in declining)
            return answer
        except Refusal as refusal:
            happened = refusal.sent
            raise
        finally:
            if not happened:
                with suppress(StoreError):  # it then stays spent, which errs on the safe side
                    await spending.release(entry)


async def _reserve(call: Permitted, budget: Budget, spending: Spending, entry: str) -> None:
    most = round(budget.max * _UNITS)
    if not await spending.reserve(entry, amount_of(call, budget), most):
        left = max(most - await spending.total(), 0) / _UNITS
        raise Refusal(
            Code.OVER_BUDGET,
            f'Nothing was sent: {call.capability.name} allows a total "{budget.argument}" of {budget.max:.15g} in '
            f"{budget.per / 3600:.3g} h, and {left:.15g} is left. Do not split the amount; report this.",
        )
