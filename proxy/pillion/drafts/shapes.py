"""Sorts calls into shapes, each of which one capability can allow."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pillion.drafts.paths import ANY_DEPTH, ID, Path, folded, without_id
from pillion.drafts.recorded import Recorded
from pillion.drafts.statements import SeenStatement, statement_in

_KEPT_STATEMENTS = 2000


class Shape(NamedTuple):
    origin: str
    segments: Path
    method: str
    subject: tuple[str, str] | tuple[()] = ()


@dataclass
class Seen:
    calls: int = 0
    refused: int = 0
    agents: set[str] = field(default_factory=set)
    in_requests: set[str] = field(default_factory=set)
    in_responses: set[str] = field(default_factory=set)
    statements: set[SeenStatement] = field(default_factory=set)
    without_a_statement: int = 0
    slowest: float = 0
    has_encoded_slash: bool = False
    has_websocket: bool = False

    @classmethod
    def of(cls, call: Recorded) -> "Seen":
        record, statement = call.record, statement_in(call)
        return cls(
            calls=1,
            refused=record["decision"] == "refuse",
            agents={call.agent},
            in_requests=set(record["notes"].get("seen_in_request", ())),
            in_responses=set(record["notes"].get("seen_in_response", ())),
            statements={statement} if statement else set(),
            without_a_statement=not statement,
            has_websocket="websocket" in record["notes"],
            slowest=(record["duration_ms"] or 0) / 1000,
            has_encoded_slash=bool(call.url and re.search("%(?:25)?(?:2F|5C)", call.url.path)),
        )

    def add(self, other: "Seen") -> None:
        self.calls += other.calls
        self.refused += other.refused
        self.agents |= other.agents
        self.in_requests |= other.in_requests
        self.in_responses |= other.in_responses
        if len(self.statements) < _KEPT_STATEMENTS:
            self.statements |= other.statements
        self.without_a_statement += other.without_a_statement
        self.slowest = max(self.slowest, other.slowest)
        self.has_websocket |= other.has_websocket
        self.has_encoded_slash |= other.has_encoded_slash


def shapes_of(calls: Iterable[Recorded]) -> dict[Shape, Seen]:
    exact: defaultdict[Shape, Seen] = defaultdict(Seen)
    for call in calls:
        exact[_shape(call)].add(Seen.of(call))
    servers = {shape[:2] for shape in exact if shape.subject}
    in_use = {shape[:2] for shape in exact if _is_named(shape)}
    paths: defaultdict[str, set[Path]] = defaultdict(set)
    for shape in exact:
        paths[shape.origin].add(shape.segments)
    patterns = {origin: folded(each) for origin, each in paths.items()}

    found: defaultdict[Shape, Seen] = defaultdict(Seen)
    for shape, seen in exact.items():
        if shape[:2] not in servers:
            found[shape._replace(segments=patterns[shape.origin][shape.segments])].add(seen)
        elif _is_named(shape):
            found[shape].add(seen)
            stream = exact.get(shape._replace(method="GET", subject=()))  # over HTTP+SSE, it carries the responses
            found[shape].in_responses |= stream.in_responses if stream else set()
        elif shape.subject and shape[:2] not in in_use:  # otherwise a session's own messages come with its tools
            found[shape].add(seen)
    return dict(sorted(found.items()))


def _is_named(shape: Shape) -> bool:
    return shape.subject[:1] not in ((), ("protocol",))


def _shape(call: Recorded) -> Shape:
    assert call.url
    segments = [without_id(each) for each in call.url.path[1:].split("/")]
    if call.path_is_cut:
        segments[-1] = ANY_DEPTH
    subject = call.subject
    if subject and subject[0] == "resource":
        folder, slash, last = subject[1].rpartition("/")
        subject = (subject[0], f"{folder}/{ID}") if slash and without_id(last) == ID else subject
    return Shape(call.url.origin, tuple(segments), call.record["method"], subject or ())
