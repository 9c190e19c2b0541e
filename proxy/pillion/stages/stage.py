"""The interface of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import ClassVar

from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.guards.guard import GuardContext
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy

Handler = Callable[[Permitted], Awaitable[Result]]

WOULD_REFUSE = "would_refuse"


class Journey(Flag):
    """The ways through the pipeline. Each capability has a chain of stages for each."""

    NEW = auto()  # a call as it comes from an agent
    RESUMED = auto()  # a call that has waited as a task, and is sent now
    FETCHED = auto()  # a task's stored result on its way to the agent
    FACT = auto()  # a read that Pillion makes for a rule, whose result the agent never sees
    SENT = NEW | RESUMED | FACT


@dataclass
class Stage(ABC):
    """A subclass lists what it depends on as fields, and the pipeline hands those in."""

    context: GuardContext
    onward: Handler

    name: ClassVar[str]  # as `pillion explain` shows it
    journeys: ClassVar[Journey] = Journey.NEW | Journey.RESUMED

    @staticmethod
    @abstractmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        """Reports whether the stage applies to a capability.

        A stage that does not apply is left out of the capability's chain, and costs nothing.
        """

    @abstractmethod
    def __call__(self, call: Permitted) -> Awaitable[Result]: ...

    @property
    def max_body(self) -> int:
        return self.context.policy.config.max_body


def enforce(call: Permitted, refusal: Refusal) -> None:
    """Raises the refusal, or in monitor mode only notes it."""
    if not call.is_monitored:
        raise refusal
    call.audit.notes.setdefault(WOULD_REFUSE, refusal.code.value)
