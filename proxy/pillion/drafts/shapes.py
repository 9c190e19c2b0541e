"""Sorts calls into shapes, each of which one capability can allow."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

from pillion.drafts.recorded import HIDDEN, Recorded
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable

ID = "{}"
_LOOKS_LIKE_AN_ID = re.compile(
    r"\d+|(?=.*\d)[0-9a-fA-F-]{8,}|(?=(?:.*?\d){3})[\w:=+~-]+|[A-Za-z]+[-_]\d+|(?=.*\d)(?=.*[A-Z])[\w-]{10,}|.*%.*"
)
_VERSION = re.compile(r"v\d+\w*|\d{4}-\d\d(?:-\d\d)?(?=-preview)")
_MANY = 8
_STATEMENT = re.compile(r"\s*\(?\s*(?:select|with|insert|update|delete|drop|create|alter)\s", re.IGNORECASE)
_KEPT_STATEMENTS = 2000


class Shape(NamedTuple):
    origin: str
    segments: tuple[str, ...]
    method: str
    subject: tuple[str, str] | tuple[()] = ()


@dataclass
class Seen:
    calls: int = 0
    agents: set[str] = field(default_factory=set)
    in_requests: set[str] = field(default_factory=set)
    in_responses: set[str] = field(default_factory=set)
    statements: set[tuple[str, str]] = field(default_factory=set)  # each with the argument that held it
    without_a_statement: int = 0
    slowest: float = 0
    has_encoded_slash: bool = False

    def add(self, call: Recorded) -> None:
        record, notes, statement = call.record, call.record["notes"], _statement_in(call)
        self.calls += 1
        self.agents.add(call.agent)
        self.in_requests.update(notes.get("seen_in_request", ()))
        self.in_responses.update(notes.get("seen_in_response", ()))
        self.without_a_statement += not statement
        if statement and len(self.statements) < _KEPT_STATEMENTS:
            self.statements.add(statement)
        self.slowest = max(self.slowest, (record["duration_ms"] or 0) / 1000)
        self.has_encoded_slash |= bool(call.url and re.search("%(?:25)?(?:2F|5C)", call.url.path))


def shapes_of(calls: Iterable[Recorded]) -> dict[Shape, Seen]:
    listed = [(_shape(call), call) for call in calls]
    servers = {shape[:2] for shape, _ in listed if shape.subject}
    siblings: defaultdict[Shape, set[str]] = defaultdict(set)
    for shape, _ in listed:
        for index in range(1, len(shape.segments)):
            siblings[_with_id(shape, index)].add(shape.segments[index])
    found: defaultdict[Shape, Seen] = defaultdict(Seen)
    for shape, call in listed:
        if shape[:2] in servers and shape.subject[:1] in ((), ("protocol",)):
            continue  # a session's own messages come with its tools
        varied = [index for index in range(1, len(shape.segments)) if len(siblings[_with_id(shape, index)]) >= _MANY]
        for index in varied if not shape.subject else ():
            shape = _with_id(shape, index)
        found[shape].add(call)
    return dict(sorted(found.items()))


def _with_id(shape: Shape, index: int) -> Shape:
    return shape._replace(segments=(*shape.segments[:index], ID, *shape.segments[index + 1 :]))


def _shape(call: Recorded) -> Shape:
    assert call.url
    segments = tuple(
        ID
        if HIDDEN.search(each)
        or "*" in each
        or (_LOOKS_LIKE_AN_ID.fullmatch(each[:200]) and not _VERSION.fullmatch(each))
        else each
        for each in call.url.path[1:].split("/")
    )
    return Shape(call.url.origin, segments, call.record["method"], call.subject or ())


def _statement_in(call: Recorded) -> tuple[str, str] | None:
    arguments: list[tuple[str, object]] = [
        ("", call.body),
        *parse_qsl(call.body),
        *parse_qsl((call.url and call.url.query) or ""),
    ]
    with suppress(Unreadable, AttributeError, TypeError):
        document = exact_json.loads(call.body)
        arguments += (document.get("params", {}).get("arguments", {}) if "jsonrpc" in document else document).items()
    named = ((name, value) for name, value in arguments if name.lower() in ("", "sql", "query", "q", "statement"))
    return next(((name, value) for name, value in named if isinstance(value, str) and _STATEMENT.match(value)), None)
