"""Refuses a call whose arguments break the rule's `params` or `when`."""

from dataclasses import replace
from typing import Any

from pillion.call import Answer
from pillion.guards.budget import amount_of
from pillion.guards.guard import Guard, Permitted, offload_if_large, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.conditions import Condition, Undecidable, for_cel
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.arguments import ArgumentSource, refuse_twins

_FAULTS_LISTED = 5


class ArgumentsGuard(Guard):
    name = "arguments"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.reads_arguments

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        with unreadable_as(Code.BAD_ARGUMENTS, "The arguments cannot be read from this request"):
            call = await offload_if_large(call.weight, lambda: self._checked(call))
        return await self._next(call)

    def _checked(self, call: Permitted) -> Permitted:
        capability, values = call.capability, self._values(call)
        if capability.params:
            faults = [fault for fault, _ in zip(capability.params.faults(values), range(_FAULTS_LISTED), strict=False)]
            if faults:
                raise Refusal(Code.BAD_ARGUMENTS, f"Fix the arguments: {'; '.join(faults)}.")
            values = capability.params.with_defaults(values)
        call = replace(call, values=values)
        if capability.when and not holds(capability.when, call):
            raise Refusal(Code.BAD_ARGUMENTS, f"{capability.name} is allowed only when {capability.when}.")
        if capability.budget:
            amount_of(call, capability.budget)
        return call

    def _values(self, call: Permitted) -> dict[str, Any]:
        capability, arguments = call.capability, call.arguments(self._max_body)
        params, names = capability.params, set(capability.arguments_read)
        if params:
            names |= {*params.properties, *(arguments.names() if params.bounds_other_names else ())}
        lists = {name for name in params.properties if isinstance(params.converted(name, ""), list)} if params else ()
        loose_keys = {key for condition in capability.conditions for key in condition.references.other_keys}
        for condition in capability.conditions:
            names |= (
                {*arguments.names(), *condition.references.texts, *loose_keys}
                if condition.reads_every_argument
                else set()
            )
            for path in condition.argument_paths:
                if path[0] not in lists:
                    arguments.at(path)  # refuses another spelling at any depth, which `has()` would take for absence
        values = {}
        for given in filter(None, (arguments.find(name, repeats=name in lists) for name in names)):
            refuse_twins(given.value, params and params.properties.get(given.name), loose_keys)
            converts = params and given.source is not ArgumentSource.JSON
            values[given.name] = params.converted(given.name, given.value) if params and converts else given.value
        return values


def holds(condition: Condition, call: Permitted) -> bool:
    try:
        return condition.holds({"args": for_cel(call.values), "agent": call.agent.facts})
    except Undecidable as why:
        raise Refusal(Code.BAD_ARGUMENTS, f"The condition {condition} cannot be evaluated: {why}.") from None
