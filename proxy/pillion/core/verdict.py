"""What a guard decides about a call."""

from dataclasses import KW_ONLY
from typing import Generic, NamedTuple, TypeVar

from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.wire.values import frozen

C = TypeVar("C", bound=Call)


@frozen
class Allow(Generic[C]):
    call: C  # as it is to go on, which may be masked or narrowed
    note: str = "passes"  # for `pillion explain`


class HoldReason(NamedTuple):
    text: str  # for the agent and the approver; it quotes no value
    requirement: str = ""  # identifies the requirement that failed, which an approval then waives
    untrusted: tuple[str, ...] = ()  # the values that are in doubt, for the approver alone


@frozen
class Hold:
    """The call waits for an operator."""

    reasons: tuple[HoldReason, ...]


@frozen
class Refuse:
    refusal: Refusal
    _: KW_ONLY
    note: str = "refuses"  # for `pillion explain`
    spares_repeats: bool = False  # it rests on a context that an earlier try of the same write may have changed


Verdict = Allow[C] | Hold | Refuse


def refuse(code: Code, detail: str) -> Refuse:
    return Refuse(Refusal(code, detail))
