"""CSV and its kin, edited cell by cell. A column's heading names its field, and says what its numbers are."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pillion.masking.formats.grids import tells
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply

_HEADING = re.compile(r'\ufeff?"?[^\d\s"{}<>][^"{}<>:]{0,63}"?\s*|\s*')
_ANY_HEADING = re.compile(r"[^{}<>]{0,128}")
_LINE = re.compile(r'((?:[^"\r\n]++|"[^"]{0,128}+"|")*+)(?:\r\n?|\n)')
_ONE_WORD = re.compile(r'\ufeff?"?\w+"?')

_ONE_COLUMN = "\x1f"  # as a delimiter, it leaves each line whole

LINES_SEARCHED = 5
HEADINGS_WITHIN = 16384


class Headings(NamedTuple):
    delimiter: str
    start: int
    end: int
    telling: bool  # whether one of them names something to hide


def find_headings(masker: Masker, text: str, *, declared: bool) -> Headings | None:
    """Finds the first line that reads as headings.

    A title may stand above it. `declared` says that the text is a table.
    """
    start = 0
    for _ in range(LINES_SEARCHED):
        if not (found := _LINE.match(text, start, HEADINGS_WITHIN)):
            break
        line = found[1]
        delimiters = sorted((each for each in ",;\t|" if each in line.strip(each)), key=line.count, reverse=True)
        for delimiter in delimiters:
            names = _names(_cell(delimiter).finditer(line), delimiter)
            if len(names) > 1 and all(map(_ANY_HEADING.fullmatch, names)) and any(tells(masker, n) for n in names):
                return Headings(delimiter, *found.span(), telling=True)
        if delimiters and all(map(_HEADING.fullmatch, line.split(delimiters[0]))):
            return Headings(delimiters[0], *found.span(), telling=False)
        name, is_first_word = line.strip('\ufeff" '), not start and _ONE_WORD.fullmatch(line)
        if ((declared or is_first_word) and masker.fields.cover([name])) or (
            declared and is_first_word and tells(masker, name)
        ):
            return Headings(_ONE_COLUMN, *found.span(), telling=True)
        start = found.end()
    return None


def _names(cells: Iterator[re.Match[str]], delimiter: str) -> list[str]:
    """Takes one row from `cells`."""
    names = []
    for cell in cells:
        names.append((cell[1] or cell[2] or "").strip('\ufeff" '))
        if cell[3] != delimiter:
            break
    return names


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
    cells = _cell(delimiter).finditer(text, start)
    headings = _names(cells, delimiter)
    labels = {column: heading for column, heading in enumerate(headings) if tells(masker, heading)}
    column = 0
    for cell in cells if labels else ():
        if column in labels:
            group = 1 if cell[1] is not None else 2
            if (masked := masker.under(labels[column], value := cell[group].replace('""', '"'))) != value:
                yield Edit(*cell.span(group), masked.replace('"', '""') if group == 1 else masked)
        column = column + 1 if cell[3] == delimiter else 0


def _requoted(masker: Masker, text: str, delimiter: str) -> Iterator[Edit]:
    for cell in _cell(delimiter).finditer(text):
        value = cell[2] if cell[1] is None else cell[1].replace('""', '"')
        if edits := masker.edits(value):
            yield Edit(cell.start(), cell.start(3), '"' + apply(value, edits).replace('"', '""') + '"')
