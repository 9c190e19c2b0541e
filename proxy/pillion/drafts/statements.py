"""The SQL in recorded calls, and the `sql` key that would allow it."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pillion.drafts.recorded import CUT, Recorded, filled_in
from pillion.sql.parsing import parse_read
from pillion.sql.scope import SqlScope
from pillion.sql.tables import tables_read
from pillion.sql.terms import Dialect, SqlRefused

_FIELDS = ("", "sql", "query", "q", "statement")  # "" is the whole body
_IN_JSON = re.compile(r'"(\w+)"\s*:\s*"((?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*)')  # the text may be cut short
_START = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|insert|update|delete|drop|create|alter)\s", re.I | re.S
)
_TABLE = re.compile(r"\b(?:from|join)\s+([a-z_][\w.]*)\s", re.IGNORECASE)


class SeenStatement(NamedTuple):
    field: str
    text: str

    @property
    def is_cut(self) -> bool:
        return self.text.endswith(CUT)


def statement_in(call: Recorded) -> SeenStatement | None:
    arguments = [("", call.body), *parse_qsl(call.body), *parse_qsl((call.url and call.url.query) or "")]
    with suppress(ValueError):
        arguments += [(name, json.loads(f'"{text}"')) for name, text in _IN_JSON.findall(call.body)]
    found = (SeenStatement(name, text) for name, text in arguments if name.lower() in _FIELDS and _START.match(text))
    return next(found, None)


def sql_key(statements: Collection[SeenStatement]) -> tuple[dict[str, Any], int]:
    """Proposes a capability's `sql` key.

    Returns the key, empty if none fits, and how many of the statements it would refuse.
    """
    if len(fields := {each.field for each in statements}) != 1:
        return {}, 0
    whole = [filled_in(each.text) for each in statements if not each.is_cut]
    readings = {dialect: [_tables(text, dialect) for text in whole] for dialect in Dialect}
    dialect = min(readings, key=lambda each: readings[each].count(None))
    tables = {table for found in readings[dialect] for table in found or ()}
    tables |= {table for each in statements if each.is_cut for table in _TABLE.findall(each.text)}
    if not tables:
        return {}, 0
    field = {"field": name} if (name := fields.pop()) else {}
    return field | {"dialect": dialect.value, "tables": sorted(tables)}, readings[dialect].count(None)


def _tables(statement: str, dialect: Dialect) -> set[str] | None:
    with suppress(SqlRefused):
        SqlScope(dialect, ["*"]).admit(statement)
        return tables_read(parse_read(statement, dialect)[0], dialect)
    return None
