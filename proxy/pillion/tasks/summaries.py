"""What tells a task apart in a list: its key arguments, masked as audit masks them, and why it is held."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic_core import from_json

from pillion.audit.redaction import Redactor
from pillion.core.operation import Operation
from pillion.policy.capability import Capability
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType

_MOST_ARGUMENTS, _LONGEST_VALUE = 24, 200


class TaskSummary(NamedTuple):
    arguments: Sequence[Sequence[str]] = ()  # names and values; those that the rule reads come first
    reasons: Sequence[str] = ()

    @classmethod
    def of(cls, operation: Operation, rule: Capability | None, reasons: Sequence[str], redactor: Redactor) -> Self:
        read = {*rule.arguments_read, *(rule.destinations or ())} if rule else set()
        pairs = sorted(islice(_masked_arguments(operation, redactor), 200), key=lambda pair: pair[0] not in read)
        return cls([[_cut(name), _cut(value)] for name, value in pairs[:_MOST_ARGUMENTS]], reasons)

    def packed(self) -> str:
        return json.dumps(self, ensure_ascii=False).encode(errors="replace").decode()

    @classmethod
    def unpacked(cls, packed: str | None) -> Self:
        return cls(*json.loads(packed or "[]"))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields each plain value of a JSON document as text, with its path."""
    if value and isinstance(value, dict):
        for name, item in exact_json.pairs_of(value):
            yield from leaves(item, f"{path}.{name}" if path else name)
    elif value and isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    elif path or value:
        yield path, value if isinstance(value, str) else exact_json.dumps(value)


def _masked_arguments(operation: Operation, redactor: Redactor) -> Iterator[tuple[str, str]]:
    if operation.query:
        yield from parse_qsl(urlsplit(redactor.url(str(operation.target))).query, keep_blank_values=True)
    if not (isinstance(operation.body, bytes) and operation.body):
        return
    text, media = redactor.body(operation.headers, operation.body), MediaType.of(operation.headers)
    with suppress(Unreadable, RecursionError):
        yield from list(leaves(exact_json.loads(text)))
        return
    with suppress(ValueError):  # a long document has been cut
        yield from leaves(from_json(text.rpartition("…")[0], allow_partial=True))
        return
    if media.is_multipart:
        yield "(an upload)", f"{len(operation.body):,} bytes"
    else:
        yield from parse_qsl(text, keep_blank_values=True) if media.is_form else [("(the body)", text)]


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
