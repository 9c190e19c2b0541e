"""Finds the table in a grid: its header below any title, and its columns' names and types."""

from collections import Counter
from itertools import count, islice
from typing import Any, NamedTuple

from pillion.connectors.spreadsheets.cells import decimal_mark, is_a_label, typed
from pillion.connectors.spreadsheets.files import MAX_CELLS, Grid, Rows
from pillion.policy.connectors import SpreadsheetConfig


class Column(NamedTuple):
    name: str
    type: str
    values: list[Any]


def columns_of(grid: Grid, config: SpreadsheetConfig) -> list[Column]:
    if (top := config.header_row or _header_row(grid.rows)) not in grid.rows:
        raise ValueError(f"has no header in row {top} of {grid.name}")
    header = grid.rows[top]
    body = [row for number, row in grid.rows.items() if number > top and row != header]  # printed pages repeat it
    width = max(map(len, [header, *body]))
    if width * len(body) > MAX_CELLS:
        raise ValueError(f"has more than {MAX_CELLS:,} cells")
    cut = list(zip(*(row + [None] * (width - len(row)) for row in (header, *body)), strict=True))
    usual = decimal_mark([cell for row in body[:1000] for cell in row], "," if grid.delimiter == ";" else ".")
    columns: dict[str, Column] = {}
    for position, (title, *cells) in enumerate(cut, 1):
        if title is None and all(cell is None for cell in cells):
            continue
        wanted = f"column_{position}" if title is None else " ".join(str(title).removesuffix(" 00:00:00").split())
        name = next(n for i in count(1) if (n := f"{wanted}_{i}" if i > 1 else wanted).lower() not in columns)
        try:
            mark = config.decimal or decimal_mark(cells, usual)
            columns[name.lower()] = Column(name, *typed(cells, mark, config.date_order))
        except ValueError as error:
            raise ValueError(f'{error} (column "{name}")') from None
    return list(columns.values())


def _header_row(rows: Rows) -> int:
    """The first row that is about as full as most are. A title, or a line such as "Week: 12", is less so."""
    first = {number: [cell for cell in row if cell is not None] for number, row in islice(rows.items(), 60)}
    wide = {number: cells for number, cells in first.items() if len(cells) > 1}
    if not wide:  # in one column, only a blank row tells a title from the header
        return next((number for number in first if number + 1 in first), next(iter(first), 1))
    widths = Counter(map(len, wide.values()))
    usual = max(widths, key=lambda width: (widths[width], width))
    full = next(number for number, cells in wide.items() if len(cells) >= usual)
    if all(map(is_a_label, wide[full])):
        return full
    above, below = first.get(full - 1, []), next((number for number in wide if number > full), None)
    if 2 * len(above) >= usual and len(above) > 1 and all(map(is_a_label, above)):  # some columns have no name
        return full - 1
    return below if below and len(wide[below]) >= len(wide[full]) and all(map(is_a_label, wide[below])) else full
