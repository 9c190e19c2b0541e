"""Checks a statement against one rule, and narrows the rows and columns that it sees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from sqlglot import exp

from pillion.sql.functions import FULL_TEXT
from pillion.sql.grammar import check_grammar
from pillion.sql.masked_columns import MaskedColumns, loosely
from pillion.sql.parsing import parse_read
from pillion.sql.plain_conditions import PlainConditions
from pillion.sql.row_cap import cap_rows
from pillion.sql.row_filter import RowFilter, narrowed
from pillion.sql.splicing import Splice, span, spliced
from pillion.sql.tables import is_system, table_name, table_references
from pillion.sql.terms import ComparableColumns, Dialect, SqlRefused, TableName

_TABLES_LISTED = 30
_NOTHING: Mapping[str, Any] = MappingProxyType({})


Columns = Mapping[TableName, Sequence[str]]


class _HiddenAtSource(MaskedColumns):
    def _star(self, star: exp.Star) -> Iterator[Splice]:
        return iter(())


class SqlScope:
    def __init__(
        self,
        dialect: Dialect,
        tables: Iterable[str],
        *,
        schema: str | None = None,
        functions: Iterable[str] = (),
        row_filter: Mapping[str, str] = _NOTHING,
        mask_columns: Iterable[str] = (),
        max_rows: int | None = None,
    ) -> None:
        self.dialect = dialect
        self.schema = dialect.name_parts(schema)[0] if schema else dialect.default_schema
        self._written = list(tables)
        self.tables = {self._table(name) for name in self._written}
        self._functions = {name.lower() for name in functions}
        self.filters = {self._listed(name): RowFilter(condition, dialect) for name, condition in row_filter.items()}
        self.masked: dict[TableName, frozenset[str]] = {}
        for table, _, column in (name.rpartition(".") for name in mask_columns):
            key = self._listed(table)
            self.masked[key] = self.masked.get(key, frozenset()) | {loosely(column.strip('"` '))}
        self._max_rows = max_rows
        if dialect is Dialect.POSTGRES:  # `Invoice` in a rule also means the table that was created as "Invoice"
            unscoped = (name for name in self._written if self._table(name) not in {*self.filters, *self.masked})
            self.tables |= {self._table('"' + name.replace(".", '"."') + '"') for name in unscoped if '"' not in name}

        self.attributes = {name for row_filter in self.filters.values() for name in row_filter.attributes}

    def _table(self, dotted: str) -> TableName:
        return TableName(*[self.schema, *self.dialect.name_parts(dotted)][-2:])

    def _listed(self, dotted: str) -> TableName:
        if (table := self._table(dotted)) not in self.tables:
            raise SqlRefused(f"scopes the table {dotted}, which is not among its tables; add it, or fix the name")
        return table

    def admit(
        self,
        sql: str,
        attributes: Mapping[str, Any] = _NOTHING,
        columns: Columns | None = None,
        *,
        cap: bool = True,
        comparable: ComparableColumns | None = None,
    ) -> str:
        """Returns the statement to send.

        Raises `SqlRefused` unless it is one plain read within this scope. Given the `columns` of the masked tables, it
        hides them at their source, so that `*` can be used. Conditions on `comparable` columns may use indexes.
        """
        tree, tokens = parse_read(sql, self.dialect)
        check_grammar(tree, self.dialect, self._functions)
        references = list(table_references(tree, self.dialect))
        tables = [(node, table_name(node, self.dialect, self.schema)) for node, cte in references if not cte]
        for _, table in tables:
            self._check_table(table)

        plain = PlainConditions(sql, tree, tables, comparable) if comparable else None
        splices = list(self._narrowed(sql, tree, tables, attributes, columns or {}, plain))
        if masked := {id(node): self.masked[table] for node, table in tables if table in self.masked}:
            if self.dialect is Dialect.SQLITE and columns is None:
                _check_full_text(tree, {table.name for _, table in tables if table in self.masked})
            ctes = {id(node): cte for node, cte in references if cte}
            try:
                splices += (MaskedColumns if columns is None else _HiddenAtSource)(
                    sql, self.dialect, masked, ctes
                ).splices(tree, tokens)
            except RecursionError:
                raise SqlRefused("The statement is too complex to check. Simplify it.") from None
        if self._max_rows and cap:
            splices += cap_rows(tree, tokens[0].start, tokens[-1].end + 1, self._max_rows)
        return spliced(sql, splices)

    def filter_probes(self, attributes: Mapping[str, Any]) -> list[str]:
        """Makes a statement that tries each row filter by itself.

        Inside an agent's statement, a column that does not exist could be taken from the agent's own query.
        """
        return [
            f"SELECT 1 FROM (SELECT 1 FROM {self.dialect.quoted(*table)}{each.clause(attributes)}) AS filtered LIMIT 0"
            for table, each in self.filters.items()
            if each.attributes <= attributes.keys()
        ]

    def _check_table(self, table: TableName) -> None:
        if table in self.tables or ("*" in self._written and not is_system(table, self.dialect)):
            return
        name = table.name if table.schema == self.schema else f"{table.schema}.{table.name}"
        if self.dialect is Dialect.POSTGRES and name in self._written:
            raise SqlRefused(f"""To scope the table "{name}", its rule must write that name in quotes. Report it.""")
        allowed = "any but the system's" if "*" in self._written else ", ".join(self._written[:_TABLES_LISTED])
        raise SqlRefused(f"The table {name[:128]} is not allowed. Allowed tables: {allowed}.")

    def _narrowed(
        self,
        sql: str,
        tree: exp.Query,
        tables: list[tuple[exp.Table, TableName]],
        attributes: Mapping[str, Any],
        columns: Columns,
        plain: PlainConditions | None,
    ) -> Iterator[Splice]:
        filtered = [(node, table) for node, table in tables if table in self.filters or table in columns]
        if not filtered:
            return
        cte_names = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        fenced = not (plain and plain.are_the_only_ones())
        for node, table in filtered:
            row_filter = self.filters.get(table)
            for name in row_filter.tables & cte_names if row_filter else ():
                raise SqlRefused(f"A row filter reads the table {name}, so no CTE may take its name. Rename the CTE.")
            shown = ", ".join(
                "'***' AS " * (loosely(name) in self.masked[table]) + self.dialect.quoted(name)
                for name in columns.get(table, ())
            )
            clause = (
                row_filter.clause(attributes, plain.about(node) if plain else (), fenced=fenced) if row_filter else ""
            )
            yield narrowed(sql, node, shown or "*", clause)
        names = {node.name.lower() for node, _ in filtered}
        for column in tree.find_all(exp.Column):
            if column.args.get("db") and column.table.lower() in names:  # a subquery's alias has no schema
                yield Splice(span(column.parts[0])[0], span(column.args["table"])[0], "")


def _check_full_text(tree: exp.Query, masked_tables: set[str]) -> None:
    """A full-text table has a hidden column of its own name, which searches and quotes all its columns."""
    for node in tree.find_all(exp.Column, exp.Anonymous):
        if node.name.lower() in (masked_tables if isinstance(node, exp.Column) else FULL_TEXT):
            raise SqlRefused("A search of a whole table could read its masked columns. Match one other column.")
