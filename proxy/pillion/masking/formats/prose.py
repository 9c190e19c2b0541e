"""Structures that stand inside running text: tables, fenced blocks and YAML's indentation."""

import re
from collections.abc import Iterator
from functools import cache, partial

from pillion.masking.formats.grids import labelled_cells, tells
from pillion.masking.formats.html_tables import table_edits
from pillion.masking.masker import MAX_NESTING, Masker
from pillion.masking.spans import Edit, Kind

_RULER = re.compile(r"\n[ \t|:+]*+-(?:-|:? ?\|)[-|:+ \t]*+\r?\n")
_ALIGNED_CELL = re.compile(r"\S++(?: \S++)*+")
_ALIGNED_LINES = re.compile(r"(?m)(?:^[ ]*+\S++(?: \S++)*+ {2,}+\S[^\n]*+\n?){2,}+")
_ROWS = re.compile(r"(?:[^\n|]*+\|[^\n]*+\n?)*+")
_CELL = re.compile(r"(?:\A\s*\||\A|\|)[ \t]*+((?:[^|\\\r\n]|\\.?)*+)")
_FENCE = re.compile(r"(?m)^[ \t]*+```[\w-]*+[ \t]*+\r?\n((?:(?![ \t]*+```)[^\n]*+\n)*+)")
_OUTLINE = re.compile(r"""(?m)^([ \t-]*+)(?:["']?([\w.][\w ./-]{0,63})["']?:(?=\s|\Z)[ \t]*+)?([^\r\n]*+)""")
_OPENS_A_BLOCK = re.compile(r":[ \t]*+(?:[|>][-+]?)?\r?\n|\n[ \t]+value:")
_BLOCK_MARK = re.compile(r"[|>][-+]?\s*|\s*")
_KUBERNETES_SECRET = re.compile(r"(?m)^[ -]*kind: Secret\r?$")


def structure_edits(masker: Masker, text: str) -> Iterator[Edit]:
    if "</t" in text or "</d" in text:
        yield from table_edits(masker, text)
    if "\n" not in text:
        return
    if "-" in text and "|" in text:
        yield from _tables(masker, text)
    if "  " in text and masker.fields.may_be_named_in(text):
        yield from _aligned_tables(masker, text)
    if "```" in text and masker.depth < MAX_NESTING - 1:
        for block in _FENCE.finditer(text):
            if (masked := masker.nested(block[1])) != block[1]:
                yield Edit(*block.span(1), masked)
    has_secrets = (
        Kind.SECRET in masker.finder.kinds and "kind: Secret" in text and bool(_KUBERNETES_SECRET.search(text))
    )
    if has_secrets or (masker.fields.may_be_named_in(text) and _OPENS_A_BLOCK.search(text)):
        yield from _outline(masker, text, has_secrets)


def _tables(masker: Masker, text: str) -> Iterator[Edit]:
    telling, position = cache(partial(tells, masker)), 0
    while ruler := _RULER.search(text, position):
        start, body = text.rfind("\n", 0, ruler.start()) + 1, _ROWS.match(text, ruler.end())
        position = max(body.end() if body else 0, ruler.end()) - 1
        lines = [(start, text[start : ruler.start()])]
        lines += [(ruler.end() + line.start(), line[0]) for line in re.finditer(r"[^\n]+", body[0] if body else "")]
        cells = [
            [(at + cell.start(1), cell[1].rstrip()) for cell in _CELL.finditer(line.rstrip("| \t\r"))]
            for at, line in lines
        ]
        rows = [[written.strip("*_` ") for _, written in row] for row in cells]
        for number, column, label in labelled_cells(rows, telling, has_headings=True):
            at, written = cells[number][column]
            if (masked := masker.under(label, written)) != written:
                yield Edit(at, at + len(written), masked)


def _aligned_tables(masker: Masker, text: str) -> Iterator[Edit]:
    """Hides what stands under a field's name where columns are made of spaces, as kubectl and pandas print them."""
    for block in _ALIGNED_LINES.finditer(text):
        below = text.find("\n", *block.span()) + 1
        headings = _ALIGNED_CELL.finditer(text[block.start() : below])
        fields = {
            column: field
            for each in headings
            if (field := masker.fields.cover([each[0]]))
            for column in range(*each.span())
        }
        for line in re.finditer(r"[^\n]+", text[below : block.end()]) if fields else ():
            for cell in _ALIGNED_CELL.finditer(line[0]):
                if field := next(filter(None, map(fields.get, range(*cell.span()))), None):
                    start = below + line.start() + cell.start()
                    yield Edit(start, start + len(cell[0]), masker.for_field(field, cell[0]))


def _outline(masker: Masker, text: str, has_secrets: bool) -> Iterator[Edit]:
    """Hides the values under a field, on its own line and on the lines that are indented below it."""
    path: list[tuple[int, str, str | None]] = []  # each open key's indentation and name, and the field that covers it
    named: str | None = None  # the field that the line before gave as a name, as in `- name: x` above `value: y`
    for line in _OUTLINE.finditer(text):
        indent, key, value = len(line[1]), line[2], line[3]
        if not key and not value:
            continue
        while path and path[-1][0] >= indent:
            path.pop()
        hidden = path[-1][2] if path else None
        if key:
            hidden = (
                hidden
                or masker.fields.cover([*(name for _, name, _ in path[-8:]), key])
                or (named if key == "value" else None)
            )
            named = masker.fields.cover([value.strip("\"' ")]) if key in ("name", "key") else None
        is_secret = has_secrets and any(name in ("data", "stringData") for _, name, _ in path[-2:])
        path += [(indent, key, hidden)] if key else []
        if (hidden or is_secret) and not (key and _BLOCK_MARK.fullmatch(value)):
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            start, end = line.start(3) + quoted, line.end(3) - quoted
            masked = (
                masker.for_field(hidden, text[start:end]) if hidden else masker.stand_in(Kind.SECRET, text[start:end])
            )
            yield Edit(start, end, masked)
