"""Puts, in place of each reference to a table, a subquery of only the rows that the agent may see."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from pillion.sql.parsing import parse_read
from pillion.sql.splicing import Splice, span, spliced
from pillion.sql.terms import Dialect, SqlRefused, lacking

# Each keeps its planner from running the agent's own conditions first, where an error could tell of a hidden row.
_FENCES = {
    Dialect.POSTGRES: "OFFSET 0",
    Dialect.MYSQL: "LIMIT 18446744073709551615",
    Dialect.SQLITE: "LIMIT -1 OFFSET 0",
}
_OF_THE_USER = re.compile(r":user\.(?:id\b|claims\.\w+)")  # the parser takes no dot in a placeholder
_LEAD = "SELECT 1 WHERE ("


class RowFilter:
    def __init__(self, condition: str, dialect: Dialect) -> None:
        self._dialect = dialect
        self._text = f"{_LEAD}{condition}\n)"
        try:
            tree, tokens = parse_read(_OF_THE_USER.sub(lambda name: name[0].replace(".", "_"), self._text), dialect)
            where = tree.args.get("where")
            is_one_condition = where and isinstance(where.this, exp.Paren | exp.Subquery) and tree.key == "select"
        except SqlRefused:
            is_one_condition = False
        if not is_one_condition:
            raise SqlRefused(f"has a row_filter that is not one {dialect} condition; write it like region = :region")
        self.tables = {table.name.lower() for table in tree.find_all(exp.Table)}
        self._has_a_subquery = len(list(tree.find_all(exp.Select))) > 1
        self._holes = [
            (colon.start, name.end + 1, self._text[name.start : name.end + 1])
            for colon, name in pairwise(tokens)
            if colon.token_type is TokenType.COLON and colon.end + 1 == name.start and name.text.isidentifier()
        ]
        self.attributes = {name for _, _, name in self._holes}

    def clause(self, attributes: Mapping[str, Any], plain: Iterable[str] = (), *, fenced: bool = True) -> str:
        """Returns the filter, with those of the agent's conditions that may run beside it."""
        # A filter that reads another table may become a join, which runs only after other work on the row.
        fence = _FENCES[self._dialect] if fenced or self._has_a_subquery else ""
        return f" WHERE {' AND '.join([self._bound(attributes), *plain])} {fence}"

    def _bound(self, attributes: Mapping[str, Any]) -> str:
        for name in self.attributes - attributes.keys():
            raise SqlRefused(f"This table is filtered by {lacking(name)}. Report it.")
        literals = [Splice(start, end, self._literal(attributes[name], start)) for start, end, name in self._holes]
        return spliced(self._text, literals)[len(_LEAD) - 1 :]

    def _literal(self, value: Any, at: int) -> str:
        if isinstance(value, list):
            items = ", ".join(self._literal(item, at) for item in value) or "NULL"
            return items if self._text[:at].rstrip().endswith(("(", "[")) else f"({items})"
        if not isinstance(value, str):
            return f"({str(value).upper()})"
        if "\0" in value:
            raise SqlRefused("An attribute of this agent holds a NUL character. Report it.")
        quoted = "'" + value.replace("'", "''") + "'"
        if "\\" not in value or self._dialect is Dialect.SQLITE:
            return f" {quoted}"
        return (" E" if self._dialect is Dialect.POSTGRES else " ") + quoted.replace("\\", "\\\\")


def narrowed(sql: str, table: exp.Table, columns: str, clause: str) -> Splice:
    if any(value for key, value in table.args.items() if key not in ("this", "db", "alias", "joins")):
        raise SqlRefused(f"Name the table {table.name[:64]} plainly, with no ONLY, sample, partition or hint.")
    start, end = span(table.args.get("db") or table.this, table.this)
    alias = "" if table.args.get("alias") else f" AS {sql[slice(*span(table.this))]}"
    return Splice(start, end, f" (SELECT {columns} FROM {sql[start:end]}{clause}){alias} ")
