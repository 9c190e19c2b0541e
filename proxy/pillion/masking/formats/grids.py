"""Says which label applies to each cell of a table, whether its headings run along the top or down the side."""

import re
from collections.abc import Callable, Iterator, Sequence

from pillion.masking.detectors import context
from pillion.masking.masker import Masker

_A_VALUE = re.compile(r"\d{7}")
_A_SECRET = "a1B2c3D4e5F6g7H8"
_A_HEADING = re.compile(r"[a-z][a-z0-9_]*|[\u4e00-\u9fff]{1,6}[号名码址话期别]")
LONGEST_LABEL = 128

Tells = Callable[[str], bool]


def tells(masker: Masker, heading: str) -> bool:
    """Reports whether a heading names something that is to be hidden."""
    if len(heading) > LONGEST_LABEL or _A_VALUE.search(heading):
        return False
    end = len(heading)
    return bool(
        masker.fields.cover([heading])
        or context.says_phone(heading, end, end)
        or any(says(heading, end) for says in (context.says_card, context.says_ssn, context.says_resident_id))
        or masker.finder.find_labelled(heading, _A_SECRET)
    )


def labelled_cells(
    rows: Sequence[Sequence[str | None]], telling: Tells, *, has_headings: bool
) -> Iterator[tuple[int, int, str]]:
    """Yields each cell's row, column and label. A cell that is not text is None.

    Without `has_headings`, the first row may hold headings, or each row may be a name and its value. Where both
    readings fit, both apply.
    """
    first = rows[0] if rows else ()
    second = first[1] or "" if len(first) == 2 else ""
    are_pairs = len(first) == 2 and all(len(row) == 2 for row in rows)
    is_surely_a_heading = has_headings or bool(_A_HEADING.fullmatch(second))
    is_surely_a_pair = are_pairs and not is_surely_a_heading and second.istitle() != (first[0] or "").istitle()
    if has_headings or (None not in first and not is_surely_a_pair):
        labels = {column: heading for column, heading in enumerate(first) if heading and telling(heading)}
        for number in range(1, len(rows)) if labels else ():
            yield from ((number, column, label) for column, label in labels.items() if column < len(rows[number]))
    for number, row in enumerate(rows):
        if len(row) == 2 and (number or not is_surely_a_heading) and (name := row[0]) and telling(name.rstrip(":： ")):
            yield number, 1, name.rstrip(":： ")
