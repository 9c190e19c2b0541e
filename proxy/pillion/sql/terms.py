"""The words that rules use for SQL. Imports no parser, so a sidecar with no SQL rule never loads one."""

import re
import string
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

MAX_BYTES = 32 * 1024
MAX_NESTING = 24
MAX_NODES = 20_000

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NAME_PART = re.compile(r'"([^"]+)"|`([^`]+)`|([^."`]+)')


class SqlRefused(Exception):
    """Its message says what to do instead, and never quotes a literal of the statement."""


class TableName(NamedTuple):
    schema: str
    name: str


class Dialect(StrEnum):
    POSTGRES = "postgres"
    MYSQL = "mysql"
    SQLITE = "sqlite"

    @property
    def default_schema(self) -> str:
        return {Dialect.POSTGRES: "public", Dialect.MYSQL: "", Dialect.SQLITE: "main"}[self]

    def fold(self, name: str, *, quoted: bool) -> str:
        """Returns a table's name as the database compares it. MySQL on Linux tells `Orders` from `orders`."""
        keeps_case = self is Dialect.MYSQL or (self is Dialect.POSTGRES and quoted)
        return name if keeps_case else name.translate(_ASCII_LOWER)

    def quoted(self, *names: str) -> str:
        mark = '"' if self is Dialect.POSTGRES else "`"
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names if name)

    def name_parts(self, dotted: str) -> list[str]:
        parts = _NAME_PART.findall(dotted.strip())
        return [self.fold(double or back or bare, quoted=not bare) for double, back, bare in parts]


class Column(NamedTuple):
    table: TableName
    name: str
    type: str
    is_key: bool  # whether it is part of the primary key
    family: str | None  # of the types that it can be compared with, at no risk of an error


class DatabaseSchema(NamedTuple):
    """What a scope needs to know about the real database."""

    columns: Mapping[TableName, Sequence[str]]  # of the tables that have masked columns
    fault: Exception | None = None  # why no statement can run: the scope does not fit, or the database is down
    details: Sequence[Column] = ()  # of every listed table, as it lately was


class Catalog(NamedTuple):
    columns: Mapping[TableName, Sequence[str]]
    views: Mapping[TableName, str]
    details: Sequence[Column]


def lacking(name: str) -> str:
    """Describes a value of the caller's that a statement needs and the call does not have."""
    if name.startswith("user."):
        return f"the end user's {name.removeprefix('user.')}, which this call does not give"
    return f'the attribute "{name.removeprefix("agent.")}", which this agent lacks'
