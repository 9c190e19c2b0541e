"""Bounds the rows that a statement returns."""

from sqlglot import exp

from pillion.sql.splicing import Splice, span
from pillion.sql.terms import SqlRefused


def cap_rows(tree: exp.Query, start: int, end: int, most: int) -> list[Splice]:
    """Adds or lowers a statement's row limit.

    `start` and `end` are those of the statement, without the comments and semicolons around it.
    """
    query: exp.Expr = tree
    is_reordered = False
    while isinstance(query, exp.Subquery) and not query.args.get("limit"):
        is_reordered = is_reordered or bool(query.args.get("order") or query.args.get("offset"))
        query = query.this
    limit = query.args.get("limit")
    if not limit and (query is tree or not query.args.get("offset")):
        # MariaDB takes no LIMIT after an OFFSET.
        return [Splice(end, end, f" FETCH FIRST {most} ROWS ONLY" if tree.args.get("offset") else f" LIMIT {most}")]
    if (lowered := _lowered(limit, most) if limit else None) == []:
        return []
    # Postgres merges the clauses inside brackets with those outside and MariaDB does not, so no one edit suits both.
    if is_reordered or not limit:
        raise SqlRefused(
            f"At most {most} rows are returned. Put LIMIT and OFFSET at the very end, outside the brackets."
        )
    return lowered or [Splice(start, start, "SELECT * FROM ("), Splice(end, end, f") AS capped LIMIT {most}")]


def _lowered(limit: exp.Expr, most: int) -> list[Splice] | None:
    """Returns the lower of a statement's row count and the cap, or None if the count is not a plain number."""
    count, options = limit.args.get("expression") or limit.args.get("count"), limit.args.get("limit_options")
    if options and (options.args.get("percent") or options.args.get("with_ties")):
        return None
    if isinstance(limit, exp.Fetch) and not count:  # FETCH FIRST ROW ONLY
        return []
    if isinstance(count, exp.Literal) and count.is_int:
        return [Splice(*span(count), str(most))] if int(count.name) > most else []
    if isinstance(count, exp.Neg) and isinstance(count.this, exp.Literal) and count.is_int and int(count.this.name):
        return [Splice(*span(count.this), f"(-{most})")]  # SQLite's "no limit"; the first minus stays
    return None
