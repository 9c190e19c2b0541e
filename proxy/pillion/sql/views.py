"""Finds where a rule's scope does not fit its database: a misspelt column, or a view that shows what it hides."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from pillion.sql.masked_columns import loosely
from pillion.sql.scope import Columns, SqlScope
from pillion.sql.terms import SqlRefused, TableName


@dataclass
class _Hidden:
    """What a relation holds that the scope hides."""

    rows_of: str | None = None
    columns: set[str] = field(default_factory=set)


def scope_gaps(scope: SqlScope, columns: Columns, views: Mapping[TableName, str]) -> Iterator[str]:
    """Yields a sentence for each gap. `views` has the definition of each view in the database."""
    for table, names in scope.masked.items():
        for name in names - set(map(loosely, columns[table])):
            yield f"mask_columns names {table.name}.{name}, which does not exist"
    for view in scope.tables & views.keys():
        try:
            hidden = _exposed_by(view, scope, views, {view})
        except (SqlglotError, SqlRefused, RecursionError):
            yield f"the definition of the view {view.name} cannot be read, so it could show what the rule hides"
            continue
        if hidden.rows_of and view not in scope.filters:
            yield f"{view.name} shows rows of {hidden.rows_of}, and has no row_filter of its own"
        for column in sorted(hidden.columns - scope.masked.get(view, frozenset())):
            yield f"{view.name}.{column} shows a masked column, and is not among mask_columns"


def _exposed_by(view: TableName, scope: SqlScope, views: Mapping[TableName, str], seen: set[TableName]) -> _Hidden:
    tree = sqlglot.parse_one(views[view], read=scope.dialect.value)
    names = [each.name for each in tree.this.expressions] if isinstance(tree, exp.Create) else []
    if not isinstance(query := tree.expression if isinstance(tree, exp.Create) else tree, exp.Query):
        raise SqlRefused
    below, holders = _Hidden(), set()
    for node in query.find_all(exp.Table):
        schema, name = (scope.dialect.fold(part, quoted=True) for part in (node.db, node.name))
        if (table := TableName(schema or scope.schema, name)) in seen:
            continue
        inner = _exposed_by(table, scope, views, seen | {table}) if table in views else _Hidden()
        below.rows_of = below.rows_of or (table.name if table in scope.filters else inner.rows_of)
        if columns := inner.columns | scope.masked.get(table, frozenset()):
            below.columns |= columns
            holders.add(loosely(node.alias_or_name))
    return _Hidden(below.rows_of, _derived(query, names, below.columns, holders))


def _derived(query: exp.Query, names: list[str], masked: set[str], holders: set[str]) -> set[str]:
    """Follows masked names through the query's aliases, to the names of its own columns."""

    def is_tainted(item: exp.Expr) -> bool:
        whole_rows = (each for each in item.find_all(exp.Column) if each.is_star and each is not item)
        used = {loosely(each.name) for each in item.find_all(exp.Column)}
        return bool(used & (tainted | holders) or any(loosely(each.table) in holders for each in whole_rows))

    def tainted_names(of: exp.Expr, given: list[str]) -> set[str]:
        branches = [each.selects for each in of.find_all(exp.Select) if each.parent_select is of.parent_select]
        first = given or [item.alias_or_name or item.sql() for item in of.selects]  # type: ignore[attr-defined]
        if any(item.is_star for items in branches for item in items):
            renames = given or len(branches) > 1
            return {*tainted, *(map(loosely, first) if renames and tainted else ())} - {"*"}
        places: Iterator[Any] = zip_longest(first, *branches)
        return {loosely(name) for name, *items in places if name and any(map(is_tainted, filter(None, items)))}

    tainted, known = set(masked), -1
    while known < (known := len(tainted)):
        for inner in query.find_all(exp.CTE, exp.Subquery):
            if isinstance(inner.this, exp.Query):
                tainted |= tainted_names(inner.this, inner.alias_column_names)
        tainted |= {loosely(each.alias) for each in query.find_all(exp.Alias) if is_tainted(each)}
    return tainted_names(query, names)
