"""What a guard decides about a call."""

from typing import Generic, TypeVar

from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.wire.values import frozen

C = TypeVar("C", bound=Call)


@frozen
class Allow(Generic[C]):
    call: C  # as it is to go on, which may be masked or narrowed
    note: str = "passes"  # for `pillion explain`


@frozen
class Hold:
    """The call waits for an operator."""

    reasons: tuple[str, ...]


@frozen
class Refuse:
    refusal: Refusal


Verdict = Allow[C] | Hold | Refuse


def refuse(code: Code, detail: str) -> Refuse:
    return Refuse(Refusal(code, detail))
