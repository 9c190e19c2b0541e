"""Finds the rows of totals and subtotals in a table, each of which would count its rows once more in a sum."""

import math
import re
from collections.abc import Sequence
from typing import Any

_WORD = r"(?:(?:sub|grand)[- ]?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt|[合总總小][计計]|汇总"
_PLAIN = re.compile(rf"(?:{_WORD})[:： ]*", re.IGNORECASE)
_WITH_A_NAME = re.compile(rf"(?:{_WORD})\b.*|.*(?:\b|(?=[合总總小汇]))(?:{_WORD})[:： ]*", re.IGNORECASE)
_CERTAIN = re.compile(r"(?:sub|grand)[- ]?total|(?:zwischen|gesamt)summe|[合总總小][计計]", re.IGNORECASE)


def total_rows(rows: dict[int, list[Any]], amounts: Sequence[Sequence[Any]], setting: str | None) -> set[int]:
    """Returns their positions. `amounts` are the columns of numbers. Raises `ValueError` where it cannot tell."""
    found: set[int] = set()
    sums = [[0.0] for _ in amounts]  # running, without the totals
    starts = [0]  # where a run of rows could begin that a total adds up
    for position, (number, row) in enumerate(rows.items() if setting != "keep" else ()):
        labels = [cell for cell in row if isinstance(cell, str) and len(cell) < 80 and _WITH_A_NAME.fullmatch(cell)]
        if labels:
            pairs = [(column[position], running) for column, running in zip(amounts, sums, strict=True)]
            runs = [(value, running[-1] - running[start]) for value, running in pairs for start in (0, *starts[-64:])]
            adds_up = any(_is_close(value, total) for value, total in runs)
            is_named_so = any(_PLAIN.fullmatch(label) or _CERTAIN.search(label) for label in labels)
            if setting == "drop" or (adds_up and (is_named_so or position - starts[-1] > 1 or found)):
                found.add(position)
                starts.append(position + 1)
            elif adds_up or any(map(_CERTAIN.search, labels)):
                raise ValueError(f"has what may be a total in row {number}; set totals to drop or keep")
        for column, running in zip(amounts, sums, strict=True):
            counts = position not in found and isinstance(column[position], int | float)
            running.append(running[-1] + (column[position] if counts else 0))
    return found


def _is_close(value: Any, total: float) -> bool:
    """Compares a total with a sum, allowing for rounding to the cent."""
    return bool(isinstance(value, int | float) and value and math.isclose(value, total, rel_tol=1e-4, abs_tol=0.011))
