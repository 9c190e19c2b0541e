"""What a served capability has its connector do. Each is written by the rule's author; the agent only fills it in."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, StrictBool, ValidationInfo, model_validator

from pillion.policy.index import matches
from pillion.policy.match import Method, Pattern
from pillion.policy.schema import AnyCase, Duration, Model, OneOrMore, key_error, matching
from pillion.policy.secrets import Signed, at_most_one
from pillion.sql.terms import Dialect
from pillion.wire.url import Url

if TYPE_CHECKING:
    from pillion.sql.statements import Statement
else:
    Statement = Any

HOLE = re.compile(r"\{((?:agent\.|user\.(?:claims\.)?)?[\w-]+)\}")
_TOKEN = r"[^\s.*>#\x00-\x1f]+"
# The operations of each type of connector. Any other type offers tools.
OPERATIONS = {
    "postgres": ("query", "sql", "subscribe"),
    "mysql": ("query", "sql", "subscribe"),
    "sqlite": ("query", "sql", "subscribe"),
    "spreadsheet": ("query", "sql"),
    "http": ("request",),
    "amqp": ("publish", "subscribe"),
    "nats": ("publish", "subscribe"),
}
_SOURCES = {"postgres": ("table", "channel"), "amqp": ("queue", "exchange"), "nats": ("subject",)}


_OF_A_TABLE = ("table", "cursor", "columns", "where", "every")


def statement(text: str, dialect: Dialect) -> "Statement":
    from pillion.sql.statements import Statement  # sqlglot loads with the first rule that needs it

    return Statement.parse(text, dialect)


def _query(text: Any, info: ValidationInfo) -> "Statement":
    if not isinstance(text, str):
        raise ValueError("must be a statement")
    return statement(text, (info.context or {})["dialect"])


Query = Annotated[Statement, PlainValidator(_query, json_schema_input_type=str)]
Identifier = Annotated[str, matching(r"[^\W\d]\w*(?:\.[^\W\d]\w*)?", "a plain name")]
Subject = Annotated[str, matching(rf"(?:(?:{_TOKEN}|\*)\.)*(?:{_TOKEN}|[*>#])", "a subject, like orders.*.created")]


class Request(Model):
    method: Method = "GET"
    path: Annotated[str, matching(r"/[^\s?#]*", "a path, like /orders/{id}")]
    query: tuple[str, ...] = ()  # arguments that go in the query string though the method has a body
    fixed: dict[str, Any] = Field(default_factory=dict)
    body_from: str | None = None
    encoding: AnyCase[Literal["json", "form", "multipart", "text"]] = "json"
    content_type: Annotated[str, matching(r"[\w.+-]+/[\w.+-]+", "a media type, like text/csv")] | None = None
    files: tuple[str, ...] = ()
    lists: dict[str, AnyCase[Literal["brackets", "commas"]]] = Field(default_factory=dict)
    slashes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _fits_its_encoding(self) -> Self:
        if self.encoding == "text" and not self.body_from:
            raise key_error("encoding", "sends text, and needs body_from to name the argument that holds it")
        if self.files and self.encoding != "multipart":
            raise key_error("files", "has files, which need encoding: multipart")
        if self.content_type and self.encoding in ("form", "multipart"):
            raise key_error("content_type", f"cannot have both content_type and encoding: {self.encoding}")
        return self

    @cached_property
    def holes(self) -> list[str]:
        return HOLE.findall(self.path)


class Publish(Model):
    subjects: OneOrMore[Subject]
    exchange: str = ""
    jetstream: StrictBool = False

    @property
    def only_subject(self) -> str | None:
        return self.subjects[0] if len(self.subjects) == 1 and self.allows(self.subjects[0]) else None

    def allows(self, subject: str) -> bool:
        """Reports whether a subject fits the pattern.

        `*` is one token, and a last `>` or `#` the rest. A broker's own subjects start with $, and must be named.
        """
        if len(subject.encode(errors="replace")) > 255 or not re.fullmatch(rf"{_TOKEN}(?:\.{_TOKEN})*", subject):
            return False
        return any(_fits(pattern.split("."), subject.split(".")) for pattern in self.subjects)


def _fits(pattern: list[str], tokens: list[str]) -> bool:
    if tokens[0].startswith(("$", "_INBOX")) and pattern[0] != tokens[0]:
        return False
    if pattern[-1] in ">#":
        pattern, tokens = [*pattern[:-1], "*"], tokens[: len(pattern)]
    return len(pattern) == len(tokens) and all(
        wanted in ("*", token) for wanted, token in zip(pattern, tokens, strict=True)
    )


class Subscribe(Model):
    subject: Subject | None = None
    jetstream: StrictBool = False
    queue: str | None = None
    exchange: str | None = None
    channel: str | None = None
    table: Identifier | None = None
    cursor: Identifier | None = None
    columns: OneOrMore[Identifier] = ()
    where: str = "1 = 1"
    every: Duration = 0.5

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        at_most_one(self, "queue", "exchange", "channel", "table")
        if bool(self.table) != bool(self.cursor):
            raise ValueError("needs both a table and its cursor column")
        return self

    def takes(self, subject: str) -> bool:
        """Reports whether a routing key fits the pattern. As in AMQP, a last `#` also stands for no token at all."""
        if self.subject in (None, "#", ">") or f"{subject}.#" == self.subject:
            return True
        return _fits(str(self.subject).split("."), subject.split("."))

    def fault_for(self, kind: str) -> str | None:
        usable = {"amqp": ("subject", "every"), "nats": ("jetstream",)}.get(kind, _OF_A_TABLE if self.table else ())
        for key in sorted(self.model_fields_set - {*usable, *_SOURCES.get(kind, ())}):
            return f"has {key}, which would have no effect on this source"
        sources = _SOURCES.get(kind, ("table",))
        return None if any(getattr(self, key) for key in sources) else f"needs {' or '.join(sources)} for {kind}"


class Callback(Signed):
    url: OneOrMore[Pattern]

    def pattern_for(self, url: Url) -> Pattern | None:
        return None if "%" in url.path else next((each for each in self.url if matches(each, url)), None)


Pin = Annotated[str, matching(r"sha256:[0-9a-f]{64}", "what `pillion pin` prints")]
