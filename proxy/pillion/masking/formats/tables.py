"""CSV and its kin, edited cell by cell. A column's heading names its field, and says what its numbers are."""

import re
from collections.abc import Iterator
from functools import cache

from pillion.masking.detectors.context import has_cue
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply

_HEADING = re.compile(r'\ufeff?"?[^\d\s"{}<>][^"{}<>:]{0,63}"?\s*|\s*')
_LINES_ABOVE_HEADINGS = 5


def find_headings(text: str) -> tuple[str, int] | None:
    """The delimiter and the start of a line that reads as headings. A title may stand above it."""
    start = 0
    for line in text[:16384].split("\n", _LINES_ABOVE_HEADINGS)[:-1]:
        delimiter = max(",;\t|", key=line.count)
        if delimiter in line.strip(delimiter + "\r") and all(map(_HEADING.fullmatch, line.split(delimiter))):
            return delimiter, start
        start += len(line) + 1
    return None


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    return re.compile(
        rf'(?: *"((?:[^"]++|"")*+)"?[^{delimiter}\r\n]*+|([^{delimiter}\r\n]*+))([{delimiter}]|\r\n?|\n|\Z)'
    )


def mask_table(masker: Masker, text: str, delimiter: str, start: int = 0) -> str:
    found = masker.edits(text)
    if any(set(edit.text) & {delimiter, '"', "\n"} for edit in found):  # only a value turned back from a token can
        return apply(text, list(_requoted(masker, text, delimiter)))
    return apply(text, [*_by_heading(masker, text, delimiter, start), *found])


def _by_heading(masker: Masker, text: str, delimiter: str, start: int) -> Iterator[Edit]:
    cells, headings = _cell(delimiter).finditer(text, start), []
    for cell in cells:
        headings.append((cell[1] or cell[2] or "").strip('\ufeff" '))
        if cell[3] != delimiter:
            break
    fields = {n: field for n, heading in enumerate(headings) if (field := masker.fields.cover([heading]))}
    labels = {
        n: heading
        for n, heading in enumerate(headings)
        if has_cue(heading, len(heading), len(heading)) or masker.finder.find_labelled(heading, "a1B2c3D4e5F6g7H8")
    }
    column = 0
    for cell in cells if fields or labels else ():
        group = 1 if cell[1] is not None else 2
        if column in fields:
            yield Edit(*cell.span(group), masker.for_field(fields[column], cell[group].replace('""', '"')))
        elif column in labels and len(cell[group]) >= 4:
            for span in masker.finder.find_labelled(labels[column], cell[group]):
                shift = cell.start(group)
                yield Edit(span.start + shift, span.end + shift, masker.stand_in(span.kind, span.value))
        column = column + 1 if cell[3] == delimiter else 0


def _requoted(masker: Masker, text: str, delimiter: str) -> Iterator[Edit]:
    for cell in _cell(delimiter).finditer(text):
        value = cell[2] if cell[1] is None else cell[1].replace('""', '"')
        if edits := masker.edits(value):
            yield Edit(cell.start(), cell.start(3), '"' + apply(value, edits).replace('"', '""') + '"')
