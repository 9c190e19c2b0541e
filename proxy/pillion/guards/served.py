"""Refuses arguments that a served capability has no place for, and a subject that is out of its bounds."""

from pillion.core.refusal import Code
from pillion.core.target import NamedTarget
from pillion.core.verdict import Allow, Refuse, Verdict, refuse
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.flows import Question
from pillion.policy.operations import Publish
from pillion.policy.policy import Policy
from pillion.policy.served import PublishCapability, ServedCapability
from pillion.wire.arguments import MISSING, Arguments


class ServedGuard(Guard):
    name = "operation"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.is_served and not isinstance(capability, Question)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        rule, target = call.capability, call.operation.target
        if isinstance(target, NamedTarget) and target.is_subscription == rule.is_invoked:
            route = f"POST /invoke/{rule.name}" if rule.is_invoked else f"GET /subscribe/{rule.name}"
            return refuse(Code.NOT_ALLOWED, f"Call {rule.name} with {route}.")
        if not isinstance(rule, ServedCapability) or (known := rule.declared_arguments) is None:
            return Allow(call)
        arguments = call.arguments(self._max_body)
        if not known.issuperset(arguments.names()):
            return refuse(Code.BAD_ARGUMENTS, f"{rule.name} takes only: {', '.join(sorted(known)) or 'no arguments'}.")
        return (isinstance(rule, PublishCapability) and _refusal_of_subject(rule.publish, arguments)) or Allow(call)


def _refusal_of_subject(rule: Publish, arguments: Arguments) -> Refuse | None:
    subject = rule.only_subject if (given := arguments.get("subject")) is MISSING else given
    if not isinstance(subject, str) or arguments.get("message") in (MISSING, None):
        return refuse(Code.BAD_ARGUMENTS, f'Give "message", and a "subject" that fits {", ".join(rule.subjects)}.')
    if not rule.allows(subject):
        return refuse(Code.NOT_ALLOWED, f"Nothing was sent: the subject must fit {', '.join(rule.subjects)}.")
    return None
