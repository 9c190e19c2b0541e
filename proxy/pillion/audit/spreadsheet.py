"""Records as CSV in which an agent's text stays text."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from pillion.audit.record import Record

_COLUMNS = ("seq", *Record._fields, "hash")


def as_csv(records: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([_COLUMNS, *([_cell(record[name]) for name in _COLUMNS] for record in records)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value) if value else ""
    is_formula = isinstance(value, str) and (value[:1].isspace() or value.startswith(tuple("=+-@＝＋－＠")))
    return f"'{value}" if is_formula else value
