"""XML and HTML, edited in place. A field is an element, an attribute, or an input's name."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from pillion.masking.formats.base64_text import base64_edits
from pillion.masking.formats.html_tables import table_edits
from pillion.masking.formats.plain import labelled_fields
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply

_TOKEN = re.compile(
    r"""<!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|(?P<text>[^<]+)"""
    r"""|<(?P<closing>/?)(?P<name>[^\s<>/!?]++)(?P<attributes>(?:[^<>"']++|"[^"<]*+"|'[^'<]*+'|["'])*+)>""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""(?<!\S)([^\s=]++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
_INLINE = re.compile(
    r"</?(?:b|i|u|em|strong|span|mark|wbr|small|font)(?:\s[^<>]{0,256})?/?>|<!\[CDATA\[|\]\]>|<!-- ?-->"
)
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_NAMING = ("name", "id", "class", "itemprop")


def mask_markup(masker: Masker, text: str) -> str:
    fields = [*_fields(masker, text), *_labelled_in_text(masker, text)] if masker.fields else []
    text = apply(
        text, [*fields, *table_edits(masker, text), *base64_edits(masker, text), *masker.edits(text, html.escape)]
    )
    return apply(text, _split_by_tags(masker, text))


def _labelled_in_text(masker: Masker, text: str) -> Iterator[Edit]:
    for token in _TOKEN.finditer(text):
        if token["text"] and ":" in token["text"]:
            shift = token.start()
            yield from (Edit(e.start + shift, e.end + shift, e.text) for e in labelled_fields(masker, token["text"]))


def _fields(masker: Masker, text: str) -> Iterator[Edit]:
    path: list[str] = []
    hidden: list[str | None] = [None]  # the field that covers each open element
    is_html = bool(re.search(r"(?i)<(?:html|body|div|form|table)\b", text))
    for token in _TOKEN.finditer(text):
        name = (token["name"] or "").rpartition(":")[2]
        if token[part := "text" if token["text"] else "data"]:
            if hidden[-1] and token[part].strip():
                value = html.unescape(token[part]) if part == "text" else token[part]
                yield Edit(*token.span(part), masker.for_field(hidden[-1], value))
        elif name and token["closing"]:
            if name in path[-8:]:  # HTML leaves some elements open
                depth = len(path) - 1 - path[:-9:-1].index(name)
                del path[depth:], hidden[depth + 1 :]
        elif name:
            attributes = list(_ATTRIBUTE.finditer(text, *token.span("attributes")))
            names = [name, *(a[a.lastindex or 0] for a in attributes if a[1].lower() in _NAMING)]
            field = hidden[-1] or next(filter(None, (masker.fields.cover([*path[-8:], each]) for each in names)), None)
            for attribute in attributes:
                yield from _attribute(masker, attribute, [*path[-8:], name], field, is_html)
            if not token["attributes"].endswith("/") and not (is_html and name.lower() in _VOID):
                path.append(name)
                hidden.append(field)


def _attribute(
    masker: Masker, attribute: re.Match[str], path: list[str], field: str | None, is_html: bool
) -> Iterator[Edit]:
    name, group = attribute[1].lower(), attribute.lastindex or 0
    if name.startswith("xmlns") or (name in _NAMING and (is_html or field)):
        return
    inherits = not is_html or name in ("value", "content", "title")
    if field := (inherits and field) or masker.fields.cover([*path, name.removeprefix("data-").rpartition(":")[2]]):
        yield Edit(*attribute.span(group), masker.for_field(field, html.unescape(attribute[group])))


def _split_by_tags(masker: Masker, text: str) -> Iterator[Edit]:
    """Finds values that markup splits.

    Values such as 138<b>0013</b>8000, as a search's highlighting makes them. The tags stay.
    """
    tags = [tag.span() for tag in _INLINE.finditer(text)]
    if not tags:
        return
    pieces = list(zip([0, *(end for _, end in tags)], [*(start for start, _ in tags), len(text)], strict=True))
    starts = [0, *accumulate(end - start for start, end in pieces)]
    for edit in masker.edits("".join(text[start:end] for start, end in pieces), html.escape):
        first, last = bisect_right(starts, edit.start) - 1, bisect_right(starts, edit.end - 1) - 1
        for index in range(first, last + 1):
            (start, end), shift = pieces[index], pieces[index][0] - starts[index]
            yield Edit(max(edit.start + shift, start), min(edit.end + shift, end), edit.text if index == first else "")
