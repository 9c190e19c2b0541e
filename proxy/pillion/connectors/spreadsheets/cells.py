"""Reads a column's cells as numbers, ISO dates or text. A column is read one way, so that none is half guessed."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

_NUMBERS = {
    mark: re.compile(
        rf"([-+(]?)[$€£¥]? ?(-?)([1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](\d+))?([eE][-+]\d\d?)? ?(%?)[€元]?(\)?)",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_CODE = re.compile(r"0\d+|\+\d{7,}|\d{16,}")  # an id or a phone number, whose digits are not a quantity
_DATE = re.compile(
    r"(\d{4}|\d\d?)([-/.年])(\d\d?)[-/.月](\d{4}|\d\d?)日?(?:[ T]+(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?)?",
    re.ASCII | re.IGNORECASE,
)


def is_a_label(cell: Any) -> bool:
    return isinstance(cell, str) and not (_DATE.fullmatch(cell) or any(number(cell, mark) is not None for mark in ".,"))


def number(text: str, mark: str) -> int | float | None:
    if len(text) > 40 or not (found := _NUMBERS[mark].fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-"))):
        return None
    sign, minus, whole, fraction, exponent, percent, closing = found.groups("")
    if (sign == "(") != bool(closing):
        return None
    value = Decimal(f"0{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}").scaleb(-2 if percent else 0)
    value = -value if minus or sign in ("-", "(") else value
    return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)


def decimal_mark(cells: Sequence[Any], otherwise: str) -> str:
    """The one by which more of the cells are numbers."""
    texts = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    counts = {mark: sum(number(text, mark) is not None for text in texts) for mark in ".,"}
    return otherwise if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def typed(cells: Sequence[Any], mark: str, date_order: str | None) -> tuple[str, list[Any]]:
    """The column's type in SQL, and its values. A cell that does not fit, such as "n/a", stays as it is."""
    texts, filled = {cell for cell in cells if isinstance(cell, str)}, [cell for cell in cells if cell is not None]
    dates = {text: found for text in texts if (found := _DATE.fullmatch(text))}
    dates = {text: found for text, found in dates.items() if 4 in (len(found[1]), len(found[4])) or found[2] == "/"}
    if 2 * sum(cell in dates or isinstance(cell, date) for cell in filled) > len(filled):
        order = date_order or _date_order(list(dates.values()))
        read: dict[str, Any] = {text: _date(found, order) for text, found in dates.items()}
        return "TEXT", [_plain(read.get(cell, cell)) for cell in cells]
    read = {text: value for text in texts if (value := number(text, mark)) is not None}
    numbers = sum(cell in read or isinstance(cell, int | float) for cell in filled)
    words = sum(isinstance(cell, str) and cell not in read and len(cell) > 4 for cell in filled)
    if numbers > words and not any(map(_CODE.fullmatch, texts)):
        return "NUMERIC", [_plain(read.get(cell, cell)) for cell in cells]
    return "TEXT", list(map(_plain, cells))


def _date_order(dates: list[re.Match[str]]) -> str:
    open_ones = [found for found in dates if len(found[1]) != 4]
    day_first = any(int(found[1]) > 12 or found[2] == "." for found in open_ones)
    month_first = any(int(found[3]) > 12 for found in open_ones)
    if day_first == month_first and any(int(found[1]) != int(found[3]) for found in open_ones):
        raise ValueError("has dates that could be day first or month first; set date_order to dmy or mdy")
    return "dmy" if day_first else "mdy"


def _date(found: re.Match[str], order: str) -> datetime | str:
    parts = dict(zip("ymd" if len(found[1]) == 4 else order, map(int, found.group(1, 3, 4)), strict=True))
    hour, minute, second = (int(each or 0) for each in found.group(5, 6, 7))
    hour = hour % 12 + 12 * (found[8].upper() == "PM") if found[8] else hour
    year = parts["y"] + (0 if parts["y"] > 99 else 2000 if parts["y"] < 69 else 1900)  # as POSIX reads two digits
    try:
        return datetime.combine(date(year, parts["m"], parts["d"]), time(hour, minute, second))
    except ValueError:
        return found[0]


def _plain(cell: Any) -> Any:
    if isinstance(cell, datetime):
        return cell.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    is_too_large = isinstance(cell, int) and abs(cell) >= 2**63
    return str(cell) if isinstance(cell, date | time | timedelta) or is_too_large else cell
