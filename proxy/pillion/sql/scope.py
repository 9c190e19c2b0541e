"""Checks a statement against one rule, and narrows the rows and columns that it sees."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from sqlglot import exp

from pillion.masking.fields import Fields
from pillion.sql.functions import FULL_TEXT
from pillion.sql.grammar import check_grammar
from pillion.sql.json_paths import JsonPath, without_paths
from pillion.sql.masked_columns import MaskedColumns, loosely, only_tests_for_null
from pillion.sql.parsing import parse_read
from pillion.sql.plain_conditions import PlainConditions
from pillion.sql.renamed_fields import check_field_names
from pillion.sql.row_cap import cap_rows
from pillion.sql.row_filter import RowFilter, narrowed
from pillion.sql.splicing import Splice, span, spliced
from pillion.sql.tables import is_system, table_name, table_references
from pillion.sql.terms import DatabaseSchema, Dialect, SqlRefused, TableName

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
        self.allows_any = "*" in self._written
        self.tables = {self._table(name) for name in self._written}
        self._functions = {name.lower() for name in functions}
        self.filters = {self._listed(name): RowFilter(condition, dialect) for name, condition in row_filter.items()}
        self.masked: dict[TableName, frozenset[str]] = {}
        paths: dict[tuple[TableName, str], list[JsonPath]] = {}
        for table, column, path in map(self._masked_part, mask_columns):
            self.masked[table] = self.masked.get(table, frozenset()) | {column}
            paths.setdefault((table, column), []).append(path)
        self.json_paths = {column: each for column, each in paths.items() if all(each)}  # of those masked only in part
        self._max_rows = max_rows
        if dialect is Dialect.POSTGRES:  # `Invoice` in a rule also means the table that was created as "Invoice"
            unscoped = (name for name in self._written if self._table(name) not in {*self.filters, *self.masked})
            self.tables |= {self._table('"' + name.replace(".", '"."') + '"') for name in unscoped if '"' not in name}

        self.attributes = {name for row_filter in self.filters.values() for name in row_filter.attributes}

    def _table(self, dotted: str) -> TableName:
        return TableName(*[self.schema, *self.dialect.name_parts(dotted)][-2:])

    def _masked_part(self, dotted: str) -> tuple[TableName, str, JsonPath]:
        """Reads `table.column`, after which a path into JSON may follow."""
        names = dotted.split(".")
        listed = (n for n in (2, 1) if n < len(names) and self._table(".".join(names[:n])) in self.tables)
        column, *path = names[(length := next(listed, len(names) - 1)) :]
        if not all(re.fullmatch(r"[\w -]+", key) for key in path):
            raise SqlRefused(f"has the JSON path {dotted}, whose keys may hold only letters, digits, _, - and spaces")
        return self._listed(".".join(names[:length])), loosely(column.strip('"` ')), tuple(path)

    def _refused_columns(self, table: TableName, schema: DatabaseSchema | None) -> frozenset[str]:
        return frozenset(name for name in self.masked[table] if not (schema and (table, name) in self.json_paths))

    def _listed(self, dotted: str) -> TableName:
        if (table := self._table(dotted)) not in self.tables:
            raise SqlRefused(f"scopes the table {dotted}, which is not among its tables; add it, or fix the name")
        return table

    def admit(
        self,
        sql: str,
        attributes: Mapping[str, Any] = _NOTHING,
        schema: DatabaseSchema | None = None,
        fields: Fields | None = None,
    ) -> str:
        """Returns the statement to send. Raises `SqlRefused` unless it is one plain read within this scope.

        `schema` is given for a database that Pillion holds. Masked columns are then hidden at their source, so that `*`
        can be used, and rows are cut as they are read. `fields` are those that will be masked in the result.
        """
        tree, tokens = parse_read(sql, self.dialect)
        check_grammar(tree, self.dialect, self._functions)
        references = list(table_references(tree, self.dialect))
        tables = [(node, table_name(node, self.dialect, self.schema)) for node, cte in references if not cte]
        for _, table in tables:
            self._check_table(table)
        if fields:
            check_field_names(tree, fields)

        splices = list(self._narrowed(sql, tree, tables, attributes, schema or DatabaseSchema({})))
        if masked := {id(node): self._refused_columns(table, schema) for node, table in tables if table in self.masked}:
            if self.dialect is Dialect.SQLITE and not schema:
                _check_full_text(tree, {table.name for _, table in tables if table in self.masked})
            ctes = {id(node): cte for node, cte in references if cte}
            keys = {id(node): _key_of(table, schema) for node, table in tables} if schema else {}
            try:
                checker = (_HiddenAtSource if schema else MaskedColumns)(sql, self.dialect, masked, ctes, keys)
                splices += checker.splices(tree, tokens)
            except RecursionError:
                raise SqlRefused("The statement is too complex to check. Simplify it.") from None
        if self._max_rows and not schema:
            splices += cap_rows(tree, tokens[0].start, tokens[-1].end + 1, self._max_rows)
        return spliced(sql, splices)

    def allows(self, table: TableName) -> bool:
        return table in self.tables or (self.allows_any and not is_system(table, self.dialect))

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
        if self.allows(table):
            return
        name = table.name if table.schema == self.schema else f"{table.schema}.{table.name}"
        if self.dialect is Dialect.POSTGRES and name in self._written:
            raise SqlRefused(f"""To scope the table "{name}", its rule must write that name in quotes. Report it.""")
        allowed = "any but the system's" if self.allows_any else ", ".join(self._written[:_TABLES_LISTED])
        raise SqlRefused(f"The table {name[:128]} is not allowed. Allowed tables: {allowed}.")

    def _narrowed(
        self,
        sql: str,
        tree: exp.Query,
        tables: list[tuple[exp.Table, TableName]],
        attributes: Mapping[str, Any],
        schema: DatabaseSchema,
    ) -> Iterator[Splice]:
        columns = schema.columns
        filtered = [(node, table) for node, table in tables if table in self.filters or table in columns]
        if not filtered:
            return
        cte_names = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        unmasked = [
            each for each in schema.details if each.family and loosely(each.name) not in self.masked.get(each.table, ())
        ]
        plain = PlainConditions(sql, tree, tables, unmasked) if unmasked else None
        tested = {loosely(column.name) for column in tree.find_all(exp.Column) if only_tests_for_null(column)}
        fenced = not (plain and plain.are_the_only_ones())
        for node, table in filtered:
            row_filter = self.filters.get(table)
            for name in row_filter.tables & cte_names if row_filter else ():
                raise SqlRefused(f"A row filter reads the table {name}, so no CTE may take its name. Rename the CTE.")
            shown = ", ".join(self._shown(table, name, tested) for name in columns.get(table, ()))
            clause = (
                row_filter.clause(attributes, plain.about(node) if plain else (), fenced=fenced) if row_filter else ""
            )
            yield narrowed(sql, node, shown or "*", clause)
        names = {node.name.lower() for node, _ in filtered}
        for column in tree.find_all(exp.Column):
            if column.args.get("db") and column.table.lower() in names:  # a subquery's alias has no schema
                yield Splice(span(column.parts[0])[0], span(column.args["table"])[0], "")

    def _shown(self, table: TableName, name: str, tested_for_null: set[str]) -> str:
        column = self.dialect.quoted(name)
        if loosely(name) not in self.masked[table]:
            return column
        if paths := self.json_paths.get((table, loosely(name))):
            return f"{without_paths(column, paths, self.dialect)} AS {column}"
        stars = f"CASE WHEN {column} IS NOT NULL THEN '***' END" if loosely(name) in tested_for_null else "'***'"
        return f"{stars} AS {column}"


def _key_of(table: TableName, schema: DatabaseSchema) -> frozenset[str]:
    return frozenset(loosely(each.name) for each in schema.details if each.is_key and each.table == table)


def _check_full_text(tree: exp.Query, masked_tables: set[str]) -> None:
    """A full-text table has a hidden column of its own name, which searches and quotes all its columns."""
    for node in tree.find_all(exp.Column, exp.Anonymous):
        if node.name.lower() in (masked_tables if isinstance(node, exp.Column) else FULL_TEXT):
            raise SqlRefused("A search of a whole table could read its masked columns. Match one other column.")
