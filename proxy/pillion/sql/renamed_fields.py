"""A mask finds a field by its name in the result. This refuses a statement that selects one under another name."""

import re
from collections.abc import Iterator

from sqlglot import exp

from pillion.masking.fields import Fields
from pillion.sql.masked_columns import only_tests_for_null
from pillion.sql.terms import SqlRefused

_BY_A_PATH = exp.JSONExtract | exp.JSONExtractScalar | exp.JSONBExtract | exp.JSONBExtractScalar | exp.Bracket
_READS_A_PATH = re.compile(r"jsonb?_(?:extract|value|path_query)\w*", re.IGNORECASE)
_STEP = re.compile(r"[^\W\d][\w -]*")
# What these clauses read decides which rows come back, and is not among their values.
_NOT_SHOWN = exp.Where | exp.Having | exp.Order | exp.Exists


def check_field_names(tree: exp.Query, fields: Fields) -> None:
    for source in tree.find_all(exp.Table, exp.Lateral, exp.Unnest, exp.Values):
        is_computed = not isinstance(source.this, exp.Identifier | exp.Query) and not source.find_ancestor(
            exp.Where, exp.Exists
        )
        for field in filter(None, map(fields.cover, _paths_in(source))) if is_computed else ():
            raise SqlRefused(f"The field {field} is masked, so it must keep its name. Do not compute on it in FROM.")
    rows = {
        source.alias_or_name.lower()
        for source in tree.find_all(exp.Table, exp.Subquery)
        if not isinstance(source.this, exp.Anonymous)
    }
    for cast in tree.find_all(exp.Cast):
        if isinstance(row := cast.this, exp.Column) and not row.table and row.name.lower() in rows:
            raise SqlRefused("A masked field must keep its name, which a row as text loses. Select its columns.")
    for select in tree.find_all(exp.Select):
        if select.find_ancestor(exp.Where, exp.Having, exp.Order, exp.Exists):
            continue
        names = _output_names(select)
        for position, item in enumerate(select.expressions):
            field = next(filter(None, map(fields.cover, _paths_in(item))), "")
            name = names[position] if position < len(names) else ""
            if field and not fields.cover([name]) and not _is_a_whole_subquery(select):
                raise SqlRefused(f"The field {field} is masked, so it must keep its name. Select it AS {field}.")


def _is_a_whole_subquery(select: exp.Select) -> bool:
    """Reports whether a query stands inside another's item, whose own name then counts."""
    around = select.find_ancestor(exp.Select, exp.From, exp.Join, exp.CTE)
    return isinstance(around, exp.Select)


def _output_names(select: exp.Select) -> list[str]:
    query: exp.Expr = select
    while isinstance(query.parent, exp.SetOperation | exp.Subquery | exp.CTE | exp.Lateral):
        if (query := query.parent).alias_column_names:
            return query.alias_column_names
    first = query
    while not isinstance(first, exp.Select | exp.Values):
        first = first.this
    return [item.alias_or_name if isinstance(item, exp.Alias | exp.Column) else "" for item in first.expressions]


def _paths_in(item: exp.Expr) -> Iterator[list[str]]:
    """Yields the path of each column and each part of a JSON value that the item shows."""
    for node in item.walk(prune=lambda node: isinstance(node, _NOT_SHOWN)):
        is_a_path = isinstance(node, _BY_A_PATH) or (isinstance(node, exp.Anonymous) and _READS_A_PATH.match(node.name))
        if (is_a_path or isinstance(node, exp.Column)) and not only_tests_for_null(node):
            parts = (each for each in node.dfs() if isinstance(each, exp.Column | exp.JSONPathKey | exp.Literal))
            steps = [step for part in parts for step in _STEP.findall(part.name)]
            yield from (steps[:end] for end in range(1, min(len(steps), 16) + 1))
