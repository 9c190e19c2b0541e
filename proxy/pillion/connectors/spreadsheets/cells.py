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
        rf"(?:[{mark}](\d+))?([eE][-+]\d\d?)? ?(%?)[€元]?([-)]?)",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_CODE = re.compile(r"0\d+|\+\d{7,}|\d{16,}|\d+[eE]\d+")  # an id or a phone number, whose digits are not a quantity
_DATE = re.compile(
    r"(\d{4}|\d\d?)([-/.年])(\d\d?)[-/.月](\d{4}|\d\d?)日?(?:[ T]+(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?)?",
    re.ASCII | re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WITH_A_MONTH = [
    re.compile(rf"{start},?[- ](?P<year>\d{{4}}|\d\d)", re.ASCII | re.IGNORECASE)
    for start in (rf"(?P<day>\d\d?)[- ]{_MONTH}", rf"{_MONTH} (?P<day>\d\d?)")
]
_MISSING = re.compile(r"[-–—/?无]+|n\.?/?a\.?|nan|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)


def is_a_label(cell: Any) -> bool:
    if not isinstance(cell, str) or _MISSING.fullmatch(cell) or _as_date(cell):
        return False
    return all(number(cell, mark) is None for mark in ".,")


def number(text: str, mark: str) -> int | float | None:
    if len(text) > 40 or not (found := _NUMBERS[mark].fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-"))):
        return None
    sign, minus, whole, fraction, exponent, percent, closing = found.groups("")
    if (sign == "(") != (closing == ")"):
        return None
    value = Decimal(f"0{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}").scaleb(-2 if percent else 0)
    value = -value if minus or closing or sign == "-" else value
    return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)


def decimal_mark(cells: Sequence[Any]) -> str | None:
    """Returns the decimal mark under which more of the cells are numbers."""
    texts = {cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)}
    counts = {mark: sum(number(text, mark) is not None for text in texts) for mark in ".,"}
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def typed(cells: Sequence[Any], mark: str | None, date_order: str | None) -> tuple[str, list[Any]]:
    """Returns the column's type in SQL, and its values.

    Among numbers or dates "n/a" is NULL, and other text stays as it is.
    """
    texts = {cell for cell in cells if isinstance(cell, str)}
    missing: dict[Any, Any] = dict.fromkeys([None, *filter(_MISSING.fullmatch, texts)])
    filled = [cell for cell in cells if cell not in missing]
    dates = {text: found for text in texts if (found := _as_date(text))}
    if 2 * sum(cell in dates or isinstance(cell, date) for cell in filled) > len(filled):
        order = date_order or _date_order(list(dates.values()))
        read = missing | {text: _date(found, order) for text, found in dates.items()}
        return "TEXT", [_plain(read.get(cell, cell)) for cell in cells]
    read = missing | {text: value for text in texts if (value := number(text, mark or ".")) is not None}
    numbers = sum(cell in read or isinstance(cell, int | float) for cell in filled)
    words = sum(isinstance(cell, str) and cell not in read and len(cell) > 4 for cell in filled)
    if numbers <= words or any(map(_CODE.fullmatch, texts)):
        return "TEXT", list(map(_plain, cells))
    if not mark and any(read.get(text) != number(text, ",") for text in texts if "," in text or "." in text):
        raise ValueError('has numbers whose mark could be a decimal one or for thousands; set decimal to "." or ","')
    return "NUMERIC", [_plain(read.get(cell, cell)) for cell in cells]


def _as_date(text: str) -> re.Match[str] | None:
    for named in filter(None, (pattern.fullmatch(text) for pattern in _WITH_A_MONTH)):
        text = f"{_year(int(named['year']))}-{_MONTHS.index(named['month'].lower()) + 1}-{named['day']}"
        break
    found = _DATE.fullmatch(text)
    return found if found and (len(found[1]) == 4 or len(found[4]) >= (2 if found[2] == "/" else 4)) else None


def _year(written: int) -> int:
    return written + (0 if written > 99 else 2000 if written < 69 else 1900)  # as POSIX reads two digits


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
    try:
        return datetime.combine(date(_year(parts["y"]), parts["m"], parts["d"]), time(hour, minute, second))
    except ValueError:
        return found[0]


def _plain(cell: Any) -> Any:
    if isinstance(cell, datetime):
        return cell.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    is_too_large = isinstance(cell, int) and abs(cell) >= 2**63
    return str(cell) if isinstance(cell, date | time | timedelta) or is_too_large else cell
