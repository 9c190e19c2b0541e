"""HTML tables and definition lists, whose headings say what their cells hold."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from pillion.masking.formats.grids import labelled_cells, tells
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit

_HAS_A_TABLE = re.compile(r"<(?:t[hd]|dt)[\s>]", re.IGNORECASE)
_TOKEN = re.compile(r"<(/?)(\w++)([^<>]*+)>|([^<]++)")
_SPAN = re.compile(r"""colspan\s*=\s*["']?(\d\d?)""", re.IGNORECASE)

Cell = list[re.Match[str]]  # its pieces of text


@dataclass
class _Table:
    rows: list[list[Cell]] = field(default_factory=list)
    heading_rows: set[int] = field(default_factory=set)
    cell: Cell | None = None


def table_edits(masker: Masker, text: str) -> Iterator[Edit]:
    telling = cache(partial(tells, masker))
    for table in _tables_in(text) if _HAS_A_TABLE.search(text) else ():
        top = max(table.heading_rows & set(range(4)), default=0)  # a row of titles may stand above the headings
        rows = table.rows[top:]
        texts = [[html.unescape("".join(piece[0] for piece in cell)).strip() for cell in row] for row in rows]
        for number, column, label in labelled_cells(texts, telling, has_headings=top in table.heading_rows):
            if (masked := masker.under(label, value := texts[number][column])) != value:
                first, *others = (piece for piece in rows[number][column] if piece[0].strip())
                yield Edit(*first.span(), html.escape(masked))
                yield from (Edit(*piece.span(), "") for piece in others)


def _tables_in(text: str) -> Iterator[_Table]:
    tables = [_Table()]
    for token in _TOKEN.finditer(text):
        table, is_closing, name = tables[-1], token[1], (token[2] or "").lower()
        if token[4] and table.cell is not None:
            table.cell.append(token)
        elif name in ("table", "dl") and not is_closing:
            tables.append(_Table())
        elif name in ("table", "dl") and len(tables) > 1:
            yield tables.pop()
        elif name in ("tr", "th", "td", "dt", "dd"):
            table.cell = None
            if not is_closing:
                _open(table, name, token[3])
    yield from tables


def _open(table: _Table, name: str, attributes: str) -> None:
    if name in ("tr", "dt") or not table.rows:
        table.rows.append([])
    row, number = table.rows[-1], len(table.rows) - 1
    if name == "th" and not row:
        table.heading_rows.add(number)
    elif name == "td" and row:
        table.heading_rows.discard(number)
    if name != "tr":
        table.cell = []
        columns = int(span[1]) if (span := _SPAN.search(attributes)) else 1
        row += [table.cell, *([] for _ in range(columns - 1))]
