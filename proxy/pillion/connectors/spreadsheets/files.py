"""Reads a file as grids of cells. Errors are `ValueError`s that give the fix, and quote no cell."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 64 * 1024**2  # of a workbook, unpacked
MAX_CELLS = 2_000_000  # of all sheets, empty ones included
MAX_COLUMNS = 1000

_DELIMITERS = ";\t|,"
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')

Rows = dict[int, list[Any]]  # by their numbers, without the blank ones; an empty cell is None


class Grid(NamedTuple):
    name: str
    rows: Rows
    delimiter: str = ""


class _Fault(ValueError):
    """Pillion's own words. A library's may quote a cell."""


class _Room:
    def __init__(self) -> None:
        self._left = MAX_CELLS

    def take(self, cells: int) -> None:
        self._left -= cells
        if self._left < 0:
            raise _Fault(f"has more than {MAX_CELLS:,} cells, empty ones included")


def read_grids(path: Path, encoding: str) -> list[Grid]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES:,} bytes")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return list(_sheets(path))
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError("must be saved as .xlsx or .csv")
    return [_delimited(path, encoding)]


def _delimited(path: Path, encoding: str) -> Grid:
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"is not {encoding} text; set encoding (to gb18030, cp1252 or utf-16, say), or save it as UTF-8"
        )
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):  # Excel's own convention, which it does not show
        text = text[declared.end() :]
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda each: _regularity(text, each))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        return Grid(path.stem, _filled(reader, _Room()), delimiter)
    except csv.Error as error:
        raise ValueError(f"cannot be read at line {reader.line_num}: {error}; check its quotes") from None


def _regularity(text: str, delimiter: str) -> int:
    """Counts how many of the first rows a delimiter cuts into the same number of cells."""
    widths = Counter[int]()
    with suppress(csv.Error):
        widths.update(map(len, islice(csv.reader(io.StringIO(text[:65536]), delimiter=delimiter), 200)))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _sheets(path: Path) -> Iterator[Grid]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise _Fault(f"unpacks to more than {MAX_BYTES:,} bytes")
        room = _Room()
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible" and (rows := _sheet_rows(sheet, room)):
                    yield Grid(sheet.title.strip(), rows)
    except (_Fault, PermissionError):
        raise
    except Exception:  # a damaged file raises almost anything
        raise ValueError("is damaged, has a password, or is not a workbook") from None


def _sheet_rows(sheet: Any, room: _Room) -> Rows:
    from openpyxl.utils import column_index_from_string

    with sheet._get_source() as source:  # the streaming reader tells nothing of merges and formulas
        xml = source.read()
    if formula := _UNCALCULATED.search(xml):
        raise _Fault(f"has no value for the formula in {sheet.title}!{formula[1].decode()}; open it and save it")
    sheet.reset_dimensions()  # some programs declare them wrongly
    rows = _filled((list(map(_unescaped, row)) for row in sheet.iter_rows(values_only=True)), room)
    for letters, first, last in _MERGED.findall(xml):
        column, top = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        room.take(abs(int(last) - int(first)))
        # A label holds for each of its rows, and an amount only once. A number that opens its row is a label.
        if column < len(top) and not (isinstance(top[column], int | float) and any(top[:column])):
            for row in filter(None, map(rows.get, range(int(first) + 1, int(last) + 1))):
                row += [None] * (column + 1 - len(row))
                row[column] = top[column]
    return rows


def _unescaped(cell: Any) -> Any:
    """Undoes the way a workbook writes control characters, such as `_x000D_` before a line break."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"\r\n?", "\n", _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), cell))


def _filled(rows: Iterable[Sequence[Any]], room: _Room) -> Rows:
    filled, read = {}, 0
    for number, row in enumerate(rows, 1):
        room.take(len(row) or 1)
        read += len(row)
        cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in row]
        while cells and cells[-1] is None:
            cells.pop()
        if len(cells) > MAX_COLUMNS:
            raise _Fault(f"has more than {MAX_COLUMNS:,} columns in row {number}")
        if cells:
            filled[number] = cells
    room.take(max(len(filled) * max(map(len, filled.values()), default=0) - read, 0))  # short rows will be padded
    return filled
