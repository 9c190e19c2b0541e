"""Turns the errors of parsers and masks into refusals."""

from collections.abc import Iterator
from contextlib import contextmanager

from pillion.core.refusal import Code, Refusal
from pillion.masking.styles import Blocked
from pillion.wire.errors import TooLarge, Unreadable


def refusal_of(error: Unreadable, code: Code, lead: str, *, sent: bool = False) -> Refusal:
    return Refusal(Code.TOO_LARGE if isinstance(error, TooLarge) else code, f"{lead}: {error}.", sent=sent)


@contextmanager
def unreadable_as(code: Code, lead: str, *, sent: bool = False) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise refusal_of(error, code, lead, sent=sent) from None


def refusal_to_mask(error: Blocked | Unreadable, what: str, advice: str, *, sent: bool = False) -> Refusal:
    if isinstance(error, Blocked):
        detail = f"{what} holds a value of the kind {error.kind}, which may not pass here.{advice}"
        return Refusal(Code.DATA_BLOCKED, detail, sent=sent)
    code = Code.TOO_LARGE if isinstance(error, TooLarge) and not sent else Code.UNMASKABLE
    return Refusal(code, f"{what} must be masked, and cannot be: {error}.{advice}", sent=sent)


@contextmanager
def unmaskable_as_refusal(what: str, advice: str = "", *, sent: bool = False) -> Iterator[None]:
    try:
        yield
    except (Blocked, Unreadable) as error:
        raise refusal_to_mask(error, what, advice, sent=sent) from None
