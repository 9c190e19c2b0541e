"""What stands in for a hidden value."""

import re
from enum import StrEnum

from pillion.masking.spans import Kind, label_of
from pillion.masking.view import fold

_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]")
_EXTENSION = re.compile(r"[A-Za-z转].*")
# How many characters `partial` shows at the start and at the end.
_SHOWN: dict[str, tuple[int, int]] = {Kind.CARD: (0, 4), Kind.IBAN: (2, 4), Kind.CN_ID: (3, 4)}


class Style(StrEnum):
    PARTIAL = "partial"
    REDACT = "redact"
    TOKEN = "token"
    BLOCK = "block"


class Blocked(Exception):
    def __init__(self, kind: str) -> None:
        self.kind = kind


def partial(kind: str, value: str) -> str:
    value = fold(value)
    if kind == Kind.EMAIL:
        name, _, domain = value.rpartition("@")
        return f"{name[0] if len(name) > 2 else ''}***@{domain}"
    if kind == Kind.PHONE:
        digits = _NOT_ALPHANUMERIC.sub("", _EXTENSION.sub("", value))
        return _starred(digits, *((3, 4) if len(digits) > 10 else (0, 4) if len(digits) > 8 else (0, 2)))
    if kind == Kind.US_SSN:
        return "***-**-" + value[-4:]
    if kind in _SHOWN:
        return _starred(_NOT_ALPHANUMERIC.sub("", value), *_SHOWN[kind])
    return "********" if kind == Kind.SECRET else "***"


def _starred(value: str, first: int, last: int) -> str:
    return value[:first] + "*" * (len(value) - first - last) + value[-last:]


def redact(kind: str, _: str) -> str:
    return f"[REDACTED:{label_of(kind)}]"


def block(kind: str, _: str) -> str:
    raise Blocked(label_of(kind))
