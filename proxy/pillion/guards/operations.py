"""Refuses arguments that a served capability's operation has no place for, and a subject out of its bounds."""

from pillion.call import Answer
from pillion.guards.guard import Guard, Permitted, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.operations import Publish
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire.arguments import MISSING, Arguments


class OperationGuard(Guard):
    name = "operation"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.is_served

    async def __call__(self, call: Permitted) -> Answer:
        rule = call.capability
        if bool(rule.subscribe) != bool(call.asked("subscribe")):
            route = f"GET /subscribe/{rule.name}" if rule.subscribe else f"POST /invoke/{rule.name}"
            raise Refusal(Code.NOT_ALLOWED, f"Call {rule.name} with {route}.")
        if rule.query or rule.request or rule.publish:
            with unreadable_as(Code.BAD_ARGUMENTS, "The arguments cannot be read"):
                arguments = call.arguments(self._max_body)
                known = {"subject", "message"} if rule.publish else set(rule.params.properties if rule.params else ())
                if not known.issuperset(arguments.names()):
                    raise Refusal(
                        Code.BAD_ARGUMENTS, f"{rule.name} takes only: {', '.join(sorted(known)) or 'no arguments'}."
                    )
                if rule.publish:
                    _check_subject(rule.publish, arguments)
        return await self._next(call)


def _check_subject(rule: Publish, arguments: Arguments) -> None:
    subject = rule.only_subject if (given := arguments.get("subject")) is MISSING else given
    if not isinstance(subject, str) or arguments.get("message") is MISSING:
        raise Refusal(Code.BAD_ARGUMENTS, f'Give "message", and a "subject" that fits {", ".join(rule.subjects)}.')
    if not rule.allows(subject):
        raise Refusal(Code.NOT_ALLOWED, f"Nothing was sent: the subject must fit {', '.join(rule.subjects)}.")
