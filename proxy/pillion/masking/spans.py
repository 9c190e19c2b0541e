"""Where values stand in a text, and how a text is edited there."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    PHONE = "phone"
    EMAIL = "email"
    CARD = "card"
    IBAN = "iban"
    US_SSN = "us_ssn"
    CN_ID = "cn_id"
    SECRET = "secret"


FIELD = "field:"  # with a field's name, the kind of a value that is hidden for where it stands, whatever its shape

Hit = tuple[int, int, str]  # start, end and kind, as a detector reports them


def label_of(kind: str) -> str:
    """Returns the label by which masks and rules name a kind of value."""
    return kind.removeprefix(FIELD)


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    value: str  # with its escapes undone


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def merged(hits: list[Hit]) -> list[Hit]:
    """Joins hits that overlap. The longest names the kind, but a secret always does: none of it may show."""
    if len(hits) < 2:
        return hits
    joined: list[Hit] = []
    for start, end, kind in sorted(hits):
        if joined and start < joined[-1][1]:
            last_start, last_end, last_kind = joined.pop()
            if last_kind == Kind.SECRET or (kind != Kind.SECRET and last_end - last_start >= end - start):
                kind = last_kind
            start, end = last_start, max(end, last_end)
        joined.append((start, end, kind))
    return joined


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Applies edits to a text.

    Of edits that overlap, the first and widest gives the text; together they still cover all that they did.
    """
    pieces: list[str] = []
    position = 0
    for start, end, replacement in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if start >= position:
            pieces += text[position:start], replacement
        position = max(position, end)
    return "".join(pieces) + text[position:] if pieces else text
