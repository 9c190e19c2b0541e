"""Tells a model that writes SQL which columns it has."""

from collections.abc import Iterable
from itertools import groupby

from pillion.sql.masked_columns import loosely
from pillion.sql.scope import SqlScope
from pillion.sql.terms import Column

_LONGEST = 8000


def describe_tables(scope: SqlScope, columns: Iterable[Column]) -> str:
    descriptions, size = [], 0
    for table, of_it in groupby((each for each in columns if scope.allows(each.table)), lambda each: each.table):
        masked, name = scope.masked.get(table, ()), _written(scope, *table[table.schema == scope.schema :])
        listed = ", ".join(
            f"{_written(scope, each.name)} {each.type}".strip()
            + " partly" * ((table, loosely(each.name)) in scope.json_paths)
            + " masked" * (loosely(each.name) in masked)
            for each in of_it
        )
        size += len(name) + len(listed)
        descriptions.append(f"{name} ({listed})" if size <= _LONGEST else name)
    return "; ".join(descriptions)[: 2 * _LONGEST]


def _written(scope: SqlScope, *names: str) -> str:
    return ".".join(
        name if name.isidentifier() and name == scope.dialect.fold(name, quoted=False) else scope.dialect.quoted(name)
        for name in names
    )
