"""Which real tables a query reads. A name is a CTE only where its database would take it for one."""

import re
from collections.abc import Iterator, Mapping

from sqlglot import exp

from pillion.sql.terms import Dialect, SqlRefused, TableName

_SYSTEM_SCHEMA = re.compile(r"pg_.*|information_schema|mysql|sys|performance_schema", re.IGNORECASE)
_SYSTEM_TABLE = {
    Dialect.POSTGRES: re.compile(r"pg_.*"),
    Dialect.MYSQL: re.compile(r"(?!)"),
    Dialect.SQLITE: re.compile(r"sqlite_.*|pragma_.*|dbstat|bytecode|tables_used|fsdir"),
}

Ctes = Mapping[str, exp.CTE]


def folded(identifier: exp.Identifier, dialect: Dialect) -> str:
    return dialect.fold(identifier.name, quoted=identifier.quoted)


def table_references(tree: exp.Query, dialect: Dialect) -> Iterator[tuple[exp.Table, exp.CTE | None]]:
    """Yields each name in a FROM or a JOIN, with the CTE that it stands for, if it does."""
    pending: list[tuple[exp.Expr, Ctes]] = [(tree, {})]
    while pending:
        node, visible = pending.pop()
        if isinstance(clause := node.args.get("with_"), exp.With):
            named = [(folded(cte.args["alias"].this, dialect), cte) for cte in clause.expressions]
            for index, (_, cte) in enumerate(named):
                siblings = named[: _siblings_seen(index, len(named), bool(clause.recursive), dialect)]
                # MariaDB hides the outer CTEs from a WITH that stands inside another's body.
                outer = {} if dialect is Dialect.MYSQL and clause.find_ancestor(exp.CTE) else visible
                pending.append((cte, {**outer, **dict(siblings)}))
            visible = {**visible, **dict(named)}
        if isinstance(node, exp.Table) and not isinstance(node.this, exp.Anonymous | exp.JSONTable):
            if not isinstance(node.this, exp.Identifier):
                raise SqlRefused("Name each table plainly, as table or schema.table.")
            if dialect is not Dialect.MYSQL or node.sql().lower() != "dual":
                yield node, None if node.db else visible.get(folded(node.this, dialect))
        pending += [(child, visible) for child in node.iter_expressions() if child is not clause]


def _siblings_seen(index: int, count: int, recursive: bool, dialect: Dialect) -> int:
    if dialect is Dialect.SQLITE or (recursive and dialect is Dialect.POSTGRES):
        return count
    return index + 1 if recursive else index


def table_name(table: exp.Table, dialect: Dialect, default_schema: str) -> TableName:
    name, schema = folded(table.this, dialect), table.args.get("db")
    if table.catalog or (schema and not isinstance(schema, exp.Identifier)):
        raise SqlRefused("Name each table plainly, as table or schema.table.")
    if not schema and dialect is Dialect.POSTGRES and name.startswith("pg_"):
        return TableName("pg_catalog", name)  # it is searched first, whatever the search path says
    return TableName(folded(schema, dialect) if schema else default_schema, name)


def is_system(table: TableName, dialect: Dialect) -> bool:
    return bool(_SYSTEM_SCHEMA.fullmatch(table.schema) or _SYSTEM_TABLE[dialect].fullmatch(table.name))


def tables_read(tree: exp.Query, dialect: Dialect) -> set[str]:
    """Returns the names of the tables that a statement reads, as a rule would list them."""
    names = (table_name(node, dialect, "") for node, cte in table_references(tree, dialect) if not cte)
    return {
        ".".join(part if part == dialect.fold(part, quoted=False) else f'"{part}"' for part in name if part)
        for name in names
    }
