"""Builds what a connector is given."""

import os
from copy import deepcopy
from typing import Any

from pillion.connectors.connector import Caller, Invocation
from pillion.core.caller import user_attributes
from pillion.core.operation import Effect
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Timeout
from pillion.policy.policy import Policy
from pillion.policy.served import ServedCapability
from pillion.protocols.served import ServedCall


def invocation_of(call: Permitted, policy: Policy) -> Invocation:
    rule, agent, operation = call.capability, call.agent, call.operation
    arguments = operation.values if isinstance(operation, ServedCall) else {}
    return Invocation(
        tool=rule.tool_name if isinstance(rule, ServedCapability) else rule.name,
        arguments=rule.params.with_defaults(arguments) if rule.params else arguments,
        caller=Caller(agent.name, agent.roles, deepcopy(agent.attributes), call.id, call.principal.user_id or None),
        is_write=call.effect is Effect.WRITE,
        timeout=rule.timeout.read,
        timeouts=rule.timeout,
        operation=operation,
        policy=policy,
        rule=rule,
        owner=call.principal.key,
        task_id=call.task_id,
        user_attributes=user_attributes(call.principal.user),
        end_user=call.principal.user,
        notes=call.audit.notes,
    )


def internal_invocation(name: str, arguments: dict[str, Any], within: float, policy: Policy, agent: str) -> Invocation:
    """Builds a read that Pillion makes for itself, and that no rule asks for."""
    caller, timeouts = Caller(agent, (), {}, os.urandom(16).hex()), Timeout.model_validate({"read": f"{within:f}s"})
    return Invocation(name, arguments, caller, False, within, timeouts, ServedCall.of(name, arguments), policy)
