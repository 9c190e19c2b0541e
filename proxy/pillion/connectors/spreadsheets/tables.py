"""Finds the table in a grid: its header below any title, and its columns' names and types."""

import math
from collections import Counter
from itertools import islice, takewhile
from typing import Any, NamedTuple

from pillion.connectors.spreadsheets.cells import decimal_mark, is_a_label, typed
from pillion.connectors.spreadsheets.files import Grid, Rows
from pillion.policy.connectors import SpreadsheetConfig

_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt", "合计", "总计", "合計", "總計"})


class Column(NamedTuple):
    name: str
    type: str
    values: list[Any]


def columns_of(grid: Grid, config: SpreadsheetConfig) -> list[Column]:
    if (top := config.header_row or _header_row(grid.rows)) not in grid.rows:
        raise ValueError(f"has no header in row {top}")
    header = grid.rows[top]
    if not config.header_row and not any(map(is_a_label, header)):
        one_column = ", or if it is one column, give it a first line sep=;" * (grid.delimiter == ",")
        raise ValueError(f"has no header that could be found; set header_row{one_column}")
    end = _end(grid.rows, top) if len(_filled(header)) > 1 else max(grid.rows) + 1
    body = [row for number, row in grid.rows.items() if top < number < end and row != header]  # pages may repeat it
    width = max(map(len, [header, *body]))
    cut = list(zip(*(row + [None] * (width - len(row)) for row in (header, *body)), strict=True))
    usual = decimal_mark([cell for row in body[:1000] for cell in row]) or ("." if grid.delimiter in "," else None)
    columns: dict[str, Column] = {}
    repeats = Counter[str]()
    for position, (title, *cells) in enumerate(cut, 1):
        if title is None and all(cell is None for cell in cells):
            continue
        wanted = f"column_{position}" if title is None else " ".join(str(title).removesuffix(" 00:00:00").split())
        name = wanted
        while name.lower() in columns:
            repeats[wanted.lower()] += 1
            name = f"{wanted}_{repeats[wanted.lower()] + 1}"
        try:
            mark = config.decimal or decimal_mark(cells) or usual
            columns[name.lower()] = Column(name, *typed(cells, mark, config.date_order))
        except ValueError as error:
            raise ValueError(f'{error} (column "{name}")') from None
    return _without_totals(list(columns.values()), body[-1]) if len(body) > 1 else list(columns.values())


def _without_totals(columns: list[Column], last: list[Any]) -> list[Column]:
    """A last row that is called a total, and is one, would double every sum."""

    def adds_up(values: list[Any]) -> bool:
        above = sum(value for value in values[:-1] if isinstance(value, int | float))
        return isinstance(values[-1], int | float) and math.isclose(above, values[-1], rel_tol=1e-6)

    if str(_filled(last)[0]).rstrip(":： ").lower() in _TOTALS and any(adds_up(each.values) for each in columns):
        return [each._replace(values=each.values[:-1]) for each in columns]
    return columns


def _filled(row: list[Any]) -> list[Any]:
    return [cell for cell in row if cell is not None]


def _is_a_remark(cells: list[Any]) -> bool:
    """One text by itself, or a line such as "Week:", "12"."""
    keys = [str(cell).endswith((":", "：")) for cell in cells]
    return is_a_label(cells[0]) if len(cells) == 1 else keys[0] and not keys[1]


def _end(rows: Rows, top: int) -> int:
    """Where the notes below the table begin. A blank row must set them apart."""
    last = takewhile(lambda number: number > top and _is_a_remark(_filled(rows[number])), reversed(rows))
    return min((number for number in last if number - 1 not in rows), default=max(rows) + 1)


def _header_row(rows: Rows) -> int:
    """The first row that is about as full as most are, or a row of names next to it. A title is less full."""
    first = {number: _filled(row) for number, row in islice(rows.items(), 60)}
    wide = {number: cells for number, cells in first.items() if len(cells) > 1 and not _is_a_remark(cells)}
    named = {number for number, cells in first.items() if all(map(is_a_label, cells))}
    if not wide:  # in one column, only a blank row tells a title from the header
        return min((number for number in named if number + 1 in first), default=min(first))
    widths = Counter(map(len, wide.values()))
    usual = max(widths, key=lambda width: (widths[width], width))
    full = next(number for number, cells in wide.items() if len(cells) >= usual)
    above = [number for number in takewhile(first.__contains__, range(full - 1, 0, -1)) if number in wide]
    below, *rest = [number for number in wide if number > full] or [0]
    below_is_a_header = below in named and len(wide[below]) >= len(wide[full])
    if full not in named:  # a row of values, under a header with gaps; or a title with a number in it
        return next((number for number in above if number in named), below if below_is_a_header else full)
    if below_is_a_header and below > full + 1 and rest and named.isdisjoint(rest):  # a title with a comma in it
        return below
    lacks_its_corner = full - 1 in above and rows[full - 1][0] is None and len(wide[full - 1]) == usual - 1
    return full - 1 if lacks_its_corner and {full - 1, below} <= named and rows[full][0] is not None else full
