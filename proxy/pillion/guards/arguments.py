"""Refuses a call whose arguments break the rule's `params`, and reads those that the rule's conditions need."""

import math
import re
from decimal import Decimal
from itertools import islice
from typing import Any

from pillion.core.refusal import Code
from pillion.core.verdict import Allow, Verdict, refuse
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.arguments import Budget
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.wire import exact_json
from pillion.wire.arguments import ArgumentSource, member, refuse_twins
from pillion.wire.values import replace

UNITS = 10**6  # a budget's sums are kept in millionths, where they are exact
_DECIMAL = re.compile(r"[0-9]{1,20}(?:\.[0-9]{1,20})?")
_FAULTS_LISTED = 5


class ArgumentsGuard(Guard):
    name = "arguments"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.reads_arguments

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        capability, values = call.capability, self._values(call)
        if capability.params:
            if faults := list(islice(capability.params.faults(values), _FAULTS_LISTED)):
                return refuse(Code.BAD_ARGUMENTS, f"Fix the arguments: {'; '.join(faults)}.")
            values = capability.params.with_defaults(values)
        call = replace(call, values=values)
        if capability.budget and amount_of(call, capability.budget) is None:
            return refuse(
                Code.BAD_ARGUMENTS,
                f'"{capability.budget.argument}" counts against a budget: give a number, zero or more.',
            )
        return Allow(call)

    def _values(self, call: Permitted) -> dict[str, Any]:
        capability, arguments = call.capability, call.arguments(self._max_body)
        params, names = capability.params, set(capability.arguments_read)
        if params:
            names |= {
                *params.properties,
                *(arguments.outer_names(params.properties) if params.bounds_other_names else ()),
            }
        lists = {name for name in params.properties if isinstance(params.converted(name, ""), list)} if params else ()
        nested = {path[0] for each in capability.expressions for path in each.argument_paths if path[1:]}
        nested |= {*lists, *params.objects} if params else set()
        loose_keys = {key for condition in capability.expressions for key in condition.references.other_keys}
        for condition in capability.expressions:
            names |= (
                {*arguments.names(), *condition.references.texts, *loose_keys}
                if condition.reads_every_argument
                else set()
            )
            for path in condition.argument_paths:
                if path[0] not in lists and (path[1:] or path[0] not in nested):
                    arguments.at(path)  # refuses another spelling at any depth, which `has()` would take for absence
        values = {}
        for given in filter(
            None, (arguments.find(name, repeats=name in lists, nested=name in nested) for name in names)
        ):
            refuse_twins(given.value, params and params.properties.get(given.name), loose_keys)
            converts = params and given.source is not ArgumentSource.JSON
            values[given.name] = params.converted(given.name, given.value) if params and converts else given.value
        return values


def amount_of(call: Permitted, budget: Budget) -> int | None:
    """Reads what a call spends, in `UNITS`. None if that is not a number of zero or more."""
    value: object = call.values
    for name in budget.argument.split("."):
        value = member(value, name)
    is_declared_text = isinstance(value, str) and call.capability.params and _DECIMAL.fullmatch(value)
    if isinstance(value, bool) or not (is_declared_text or (isinstance(value, int | float) and 0 <= value < math.inf)):
        return None
    if not isinstance(value, str) and not value:
        return 0
    amount = Decimal(value if isinstance(value, str) else exact_json.dumps(value))
    return math.ceil(min(amount, Decimal(budget.max) * 2) * UNITS)
