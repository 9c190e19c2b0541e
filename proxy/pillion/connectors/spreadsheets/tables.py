"""Finds the table in a grid: its header below any title, and its columns' names and types."""

from collections import Counter
from itertools import islice, takewhile
from typing import Any, NamedTuple

from pillion.connectors.spreadsheets.cells import decimal_mark, is_a_label, typed
from pillion.connectors.spreadsheets.files import Grid, Rows
from pillion.connectors.spreadsheets.totals import total_rows
from pillion.policy.connectors import SpreadsheetConfig


class Column(NamedTuple):
    name: str
    type: str
    values: list[Any]

    @property
    def has_stray_text(self) -> bool:
        return self.type == "NUMERIC" and any(isinstance(value, str) for value in self.values)


def columns_of(grid: Grid, config: SpreadsheetConfig) -> list[Column]:
    if (top := config.header_row or _header_row(grid.rows)) not in grid.rows:
        raise ValueError(f"has no header in row {top}")
    header = grid.rows[top]
    if not config.header_row and not any(map(is_a_label, header)):
        one_column = ", or if it is one column, give it a first line sep=;" * (grid.delimiter == ",")
        raise ValueError(f"has no header that could be found; set header_row{one_column}")
    end = _end(grid.rows, top) if len(_filled(header)) > 1 else max(grid.rows) + 1
    span = range(max(config.first_row or 0, top + 1), config.last_row + 1 if config.last_row else end)
    numbered = {number: row for number, row in grid.rows.items() if number in span and row != header}  # pages repeat it
    body = list(numbered.values())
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
    amounts = [each.values for each in columns.values() if each.type == "NUMERIC"]
    _refuse_other_headers(numbered, amounts, top, config)
    totals = total_rows(numbered, amounts, config.totals)

    def kept(column: Column) -> list[Any]:
        drops_text = column.type == "NUMERIC" and config.text_among_numbers == "empty"
        values = (value for position, value in enumerate(column.values) if position not in totals)
        return [None if drops_text and isinstance(value, str) else value for value in values]

    return [each._replace(values=kept(each)) for each in columns.values()]


def _refuse_other_headers(rows: Rows, amounts: list[list[Any]], top: int, config: SpreadsheetConfig) -> None:
    """Refuses a row with text in place of every number, where a row of units or another table's header would stand."""
    for position, (number, row) in enumerate(rows.items() if amounts and not config.text_among_numbers else ()):
        if not all(isinstance(column[position], str) for column in amounts) or not all(map(is_a_label, _filled(row))):
            continue
        if number == top + 1 and not config.first_row:
            raise ValueError(
                f"may have units or a second header in row {number}; set first_row to where the data starts"
            )
        is_set_apart = any(number - gap not in rows and number - gap > top for gap in (1, 2))
        if position and is_set_apart and not config.last_row:
            raise ValueError(f"may have a second table from row {number}; set last_row to where the first ends")


def _filled(row: list[Any]) -> list[Any]:
    return [cell for cell in row if cell is not None]


def _is_a_remark(cells: list[Any]) -> bool:
    """Reports whether a row is a remark: a single text cell, or a line such as "Week:", "12"."""
    keys = [str(cell).endswith((":", "：")) for cell in cells]
    return is_a_label(cells[0]) if len(cells) == 1 else keys[0] and not keys[1]


def _end(rows: Rows, top: int) -> int:
    """Finds the row where the notes below the table begin. A blank row must set them apart."""
    last = takewhile(lambda number: number > top and _is_a_remark(_filled(rows[number])), reversed(rows))
    return min((number for number in last if number - 1 not in rows), default=max(rows) + 1)


def _header_row(rows: Rows) -> int:
    """Finds the first row of several cells that is not a title. Raises `ValueError` if two rows could be the header."""
    first = {number: _filled(row) for number, row in islice(rows.items(), 60)}
    wide = [number for number, cells in first.items() if len(cells) > 1 and not _is_a_remark(cells)]
    named = {number for number, cells in first.items() if all(map(is_a_label, cells))}
    if not wide:  # in one column, only a blank row tells a title from the header
        return min((number for number in named if number + 1 in first), default=min(first))

    top, below, *rest = [*wide, 0] if len(wide) == 1 else wide
    if below not in named:
        return top
    heads_values = bool(rest) and rest[0] not in named
    is_set_apart, is_narrower = any(n not in rows for n in range(top, below)), len(rows[top]) < len(rows[below])
    if heads_values and (is_set_apart or is_narrower) and named.isdisjoint(rest):
        return below  # after a title with a comma in it
    if is_narrower or (is_set_apart and heads_values):
        raise ValueError(f"could have its header in row {top} or in row {below}; set header_row")
    return top
