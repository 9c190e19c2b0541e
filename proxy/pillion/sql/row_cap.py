"""Bounds the rows that a statement returns."""

from sqlglot import exp

from pillion.sql.splicing import Splice, span


def cap_rows(tree: exp.Query, start: int, end: int, most: int) -> list[Splice]:
    """`start` and `end` are those of the statement, without the comments and semicolons around it."""
    limit = tree.args.get("limit")
    if not limit and not isinstance(tree, exp.Subquery):
        return [Splice(end, end, f" LIMIT {most}")]
    if limit:
        count, options = limit.args.get("expression") or limit.args.get("count"), limit.args.get("limit_options")
        is_exact = not (options and (options.args.get("percent") or options.args.get("with_ties")))
        if is_exact and isinstance(count, exp.Literal) and count.is_int:
            return [Splice(*span(count), str(most))] if int(count.name) > most else []
    return [Splice(start, start, "SELECT * FROM ("), Splice(end, end, f") AS capped LIMIT {most}")]
