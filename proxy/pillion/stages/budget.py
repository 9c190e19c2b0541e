"""Limits the sum of an argument over time. It stands inside the ledger, so a replay spends nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pillion.core.refusal import Code, Refusal, unsent_for_want_of_a_store
from pillion.core.result import Outcome, Result
from pillion.guards.arguments import UNITS, amount_of
from pillion.guards.permitted import Permitted
from pillion.policy.arguments import Budget, Window
from pillion.policy.capability import Capability, Retry
from pillion.policy.policy import Policy
from pillion.stages.limits import user_part
from pillion.stages.stage import Stage, enforce
from pillion.storage.files import StoreError
from pillion.tasks.spending import Spending

Budgets = Callable[[str, float], Spending]  # by account and window


def account_of(call: Permitted, allowance: Window) -> str:
    account = call.capability.full_name if allowance.shared else f"{call.capability.name}/{call.agent.name}"
    return account + user_part(call, allowance)


@dataclass
class ArgumentBudget(Stage):
    budgets: Budgets

    name = "budget"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.budget)

    async def __call__(self, call: Permitted) -> Result:
        assert call.capability.budget
        spending = self.budgets(account_of(call, budget := call.capability.budget), budget.per)
        entry = call.task_id or call.id
        try:  # an earlier attempt may have happened, and been counted
            is_reserved = not await spending.has(entry) and await _reserve(call, budget, spending, entry)
        except StoreError:
            raise unsent_for_want_of_a_store() from None
        happened = True
        try:
            result = await self.onward(call)
            happened = result.outcome((call.capability.retry or Retry()).safe_statuses) is not Outcome.DECLINED
            return result
        except Refusal as refusal:
            happened = refusal.sent
            raise
        finally:
            if is_reserved and not happened:
                with suppress(StoreError):  # it then stays spent, which errs on the safe side
                    await spending.release(entry)


async def _reserve(call: Permitted, budget: Budget, spending: Spending, entry: str) -> bool:
    most = round(budget.max * UNITS)
    if await spending.reserve(entry, amount_of(call, budget) or 0, most):
        return True
    left = max(most - await spending.total(), 0) / UNITS
    detail = (
        f'Nothing was sent: {call.capability.name} allows a total "{budget.argument}" of {budget.max:.15g} in '
        f"{budget.per / 3600:.3g} h, and {left:.15g} is left. Do not split the amount; report this."
    )
    enforce(call, Refusal(Code.OVER_BUDGET, detail))
    return False
