"""Hides parts of a JSON column at their source, so that the rest of it can be used freely."""

from collections.abc import Iterable
from typing import NamedTuple

from pillion.sql.terms import Dialect

JsonPath = tuple[str, ...]


class _Syntax(NamedTuple):
    type_at: str
    replaced: str
    stars: str = "'\"***\"'"


_SYNTAX = {
    Dialect.POSTGRES: _Syntax("jsonb_typeof({}::jsonb #> {})", "jsonb_set({}::jsonb, {}, '\"***\"', false)"),
    Dialect.MYSQL: _Syntax("lower(json_type(json_extract({}, {})))", "json_replace({}, {}, '***')"),
    Dialect.SQLITE: _Syntax("json_type({}, {})", "json_replace({}, {}, '***')"),
}


def without_paths(column: str, paths: Iterable[JsonPath], dialect: Dialect) -> str:
    """Returns an expression for the column with stars at each path. An array on the way is hidden whole."""
    syntax, hidden = _SYNTAX[dialect], column

    def written(path: JsonPath) -> str:
        if dialect is Dialect.POSTGRES:
            return "'{" + ",".join(f'"{key}"' for key in path) + "}'::text[]"
        return "'$" + "".join(f'."{key}"' for key in path) + "'"

    def has_type(path: JsonPath, name: str) -> str:
        return f"{syntax.type_at.format(column, written(path))} = '{name}'"

    for path in paths:
        arrays = "".join(f"WHEN {has_type(path[:n], 'array')} THEN {written(path[:n])} " for n in range(1, len(path)))
        hidden = syntax.replaced.format(hidden, f"CASE {arrays}ELSE {written(path)} END" if arrays else written(path))
    return f"CASE WHEN {has_type((), 'object')} THEN {hidden} WHEN {column} IS NOT NULL THEN {syntax.stars} END"
