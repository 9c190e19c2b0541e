"""Records as CSV in which an agent's text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pillion.audit.record import Record

_COLUMNS = ("seq", *Record._fields, "hash")
# A formula, or an id that a spreadsheet would read as a number and then show otherwise.
_NOT_KEPT_AS_TEXT = re.compile(r"[\s=+\-@＝＋－＠]|(?:0\d+|\d{12,}|\d+[eE]\d+)\Z")
CSV_HEAD = "\ufeff" + ",".join(_COLUMNS) + "\r\n"  # without the mark, Excel does not read it as UTF-8


def csv_rows(records: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [kept_as_text(record[name]) for name in _COLUMNS] for record in records
    )
    return text.getvalue()


def kept_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value) if value else ""
    return f"'{value}" if isinstance(value, str) and _NOT_KEPT_AS_TEXT.match(value) else value
