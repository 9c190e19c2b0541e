"""What one rule lets a statement do."""

from collections.abc import Iterable

from pillion.sql.grammar import check_grammar
from pillion.sql.parsing import parse_read
from pillion.sql.tables import is_system, table_name, table_references
from pillion.sql.terms import Dialect, SqlRefused, TableName

_TABLES_LISTED = 30


class SqlScope:
    def __init__(
        self, dialect: Dialect, tables: Iterable[str], *, schema: str | None = None, functions: Iterable[str] = ()
    ) -> None:
        self._dialect = dialect
        self._schema = dialect.name_parts(schema)[0] if schema else dialect.default_schema
        self._written = list(tables)
        self._tables = {self._table(name) for name in self._written}
        self._functions = {name.lower() for name in functions}

    def _table(self, dotted: str) -> TableName:
        return TableName(*[self._schema, *self._dialect.name_parts(dotted)][-2:])

    def admit(self, sql: str) -> str:
        """The statement to send. Raises `SqlRefused` unless it is one plain read within this scope."""
        tree, _ = parse_read(sql, self._dialect)
        check_grammar(tree, self._dialect, self._functions)
        for reference, cte in table_references(tree, self._dialect):
            if not cte:
                self._check_table(table_name(reference, self._dialect, self._schema))
        return sql

    def _check_table(self, table: TableName) -> None:
        if table in self._tables or ("*" in self._written and not is_system(table, self._dialect)):
            return
        name = table.name if table.schema == self._schema else f"{table.schema}.{table.name}"
        allowed = "any but the system's" if "*" in self._written else ", ".join(self._written[:_TABLES_LISTED])
        raise SqlRefused(f"The table {name[:128]} is not allowed. Allowed tables: {allowed}.")
