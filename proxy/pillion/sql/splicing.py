"""Edits a statement's own text. Writing it anew from the tree would change column names and some casts."""

from typing import NamedTuple

from sqlglot import exp

from pillion.sql.terms import SqlRefused


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def span(first: exp.Expr, last: exp.Expr | None = None) -> tuple[int, int]:
    """Returns the span in the text of a node's identifiers, literals and stars."""
    if "start" not in first.meta or "end" not in (last or first).meta:
        raise SqlRefused("Write the names in this statement plainly, so that its scope can be applied.")
    return first.meta["start"], (last or first).meta["end"] + 1


def spliced(sql: str, splices: list[Splice]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, text in sorted(splices, key=lambda splice: (splice.start, splice.start < splice.end, -splice.end)):
        if start >= position:  # one that lies inside another has gone with it
            pieces += sql[position:start], text
            position = end
    return "".join(pieces) + sql[position:]
