"""Evaluates a rule's CEL on a call and its context."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pillion.conversations.provenance import Provenance
from pillion.core.refusal import Code, Refusal
from pillion.core.target import UrlTarget
from pillion.core.verdict import Refuse
from pillion.guards.permitted import Permitted
from pillion.policy.conditions import Condition, Expression, Functions, Undecidable, for_cel
from pillion.storage.keys import DataKey


def user_variable(call: Permitted) -> dict[str, Any]:
    return {"id": user.id, "claims": for_cel(dict(user.claims))} if (user := call.principal.user) else {}


def _request(call: Permitted) -> dict[str, str]:
    target = call.original.target
    return {"method": target.method, "url": str(target.url)} if isinstance(target, UrlTarget) else {}


_VARIABLES: dict[str, Callable[[Permitted], Any]] = {
    "args": lambda call: for_cel(call.values),
    "agent": lambda call: call.agent.profile,
    "user": user_variable,
    "facts": lambda call: call.context.facts,
    "now": lambda call: datetime.fromtimestamp(call.context.now, UTC),
    "request": _request,
    "conversation": lambda call: {"labels": list(call.context.conversation.summary.labels)},
}


def scope_of(expression: Expression, call: Permitted, key: DataKey) -> tuple[dict[str, Any], Functions]:
    """Returns the variables and the functions that an expression uses, and builds no others."""
    variables = {name: _VARIABLES[name](call) for name in expression.variables}
    if not expression.functions:
        return variables, {}
    conversation, provenance = call.context.conversation, Provenance(key.tokens)
    functions: Functions = {
        "from_user": partial(_for_each, partial(provenance.is_from_user, conversation)),
        "trusted": partial(_for_each, partial(provenance.is_trusted, conversation)),
        "seen": lambda capability: for_cel(conversation.calls_to(capability)),
    }
    return variables, {name: functions[name] for name in expression.functions}


def _for_each(holds: Callable[[object], bool], value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(_for_each(holds, item) for item in (value.values() if isinstance(value, dict) else value))
    return value is not None and holds(value)


def evaluate(condition: Condition, call: Permitted, key: DataKey) -> bool | Refuse:
    """Evaluates `when` or `approval.when`. One that cannot be evaluated refuses the call."""
    try:
        return condition.holds(*scope_of(condition, call, key))
    except Undecidable as why:
        return unmet(condition, f"A condition of {call.capability.name} cannot be evaluated: {why}.")


def unmet(condition: Condition, lead: str) -> Refuse:
    """Builds the refusal for a condition. It names the arguments that are checked, and never quotes the rule."""
    names = sorted({f'"{".".join(path)}"' for path in condition.argument_paths})
    refusal = Refusal(Code.BAD_ARGUMENTS, f"{lead} Check {', '.join(names)}." if names else lead)
    return Refuse(refusal, note=f"refuses: {condition}", spares_repeats=condition.reads_context)
