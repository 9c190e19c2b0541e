"""The interface of a guard, and the loop that asks each in turn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pillion.core.errors import refusal_of
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Allow, Hold, Refuse, Verdict
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.storage.keys import DataKey
from pillion.wire.errors import Unreadable
from pillion.wire.values import frozen, replace


@dataclass(frozen=True, slots=True)
class GuardContext:
    """Where a guard or a stage stands: in one capability's chain, under one version of the rules."""

    capability: Capability
    policy: Policy
    key: DataKey


class Guard(ABC):
    name: ClassVar[str]  # as `pillion explain` shows it
    if_unreadable: ClassVar[tuple[Code, str]] = Code.BAD_ARGUMENTS, "The arguments cannot be read from this request"
    yields_to_monitor = False  # whether monitor mode lets a call go on that this guard would stop
    checks_facts: ClassVar[bool] = True  # whether it also decides on the reads that Pillion makes for a rule's facts

    def __init__(self, context: GuardContext) -> None:
        self._context = context
        self._max_body = context.policy.config.max_body

    @staticmethod
    @abstractmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        """Reports whether the guard applies to a capability.

        A guard that does not apply is left out of the capability's chain, and costs nothing.
        """

    @abstractmethod
    def decide(self, call: Permitted) -> Verdict[Permitted]: ...

    def must_parse_sql(self, call: Permitted) -> bool:
        """Reports whether deciding takes long enough to need a thread, however small the call is."""
        return False

    def verdict_on(self, call: Permitted) -> Verdict[Permitted]:
        try:
            return self.decide(call)
        except Unreadable as error:
            return Refuse(refusal_of(error, *self.if_unreadable))


@frozen
class Decision:
    call: Permitted  # as the guards left it, with the reasons if it is held
    refusal: Refusal | None
    overlooked: Code | None  # the first thing that monitor mode let through
    steps: list[tuple[str, Verdict[Permitted]]]


def decide(guards: Sequence[Guard], call: Permitted, *, is_monitored: bool) -> Decision:
    """Asks each guard until one refuses. A hold does not end the round, since a refusal wins over it."""
    steps, overlooked = [], None
    for guard in guards:
        steps.append((guard.name, verdict := guard.verdict_on(call)))
        if isinstance(verdict, Allow):
            call = verdict.call
        elif is_monitored and guard.yields_to_monitor:
            overlooked = overlooked or (Code.APPROVAL_PENDING if isinstance(verdict, Hold) else verdict.refusal.code)
        elif isinstance(verdict, Hold):
            call = replace(call, hold_reasons=call.hold_reasons + verdict.reasons)
        elif verdict.spares_repeats and call.effect is Effect.WRITE:
            call = replace(call, refusal_unless_repeat=call.refusal_unless_repeat or verdict.refusal)
        else:
            return Decision(call, verdict.refusal, overlooked, steps)
    return Decision(call, None, overlooked, steps)
