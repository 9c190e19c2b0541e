"""Percent-encoded text: forms, query strings and paths."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote_plus

from pillion.masking.formats import json_text
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply

_PAIR = re.compile(r"([^&=]*)(?:=([^&]*))?")


def _escaped(text: str) -> str:
    return quote(text, safe="*@", errors="surrogateescape")


def mask_path(masker: Masker, path: str) -> str:
    return apply(path, masker.edits(path, _escaped))


def mask_form(masker: Masker, text: str) -> str:
    edits = masker.edits(text, _escaped)
    if "+" in text:  # it means a space, but is often meant as itself
        edits += masker.edits(text.replace("+", " "), _escaped)
    if edits or masker.fields:
        edits = [*_whole_values(masker, text), *edits]
    return apply(text, edits)


def mask_url(masker: Masker, url: str) -> str:
    path, mark, query = url.partition("?")
    return mask_path(masker, path) + mark + (query and mask_form(masker, query))


def _whole_values(masker: Masker, text: str) -> Iterator[Edit]:
    for pair in _PAIR.finditer(text):
        if not pair[2]:
            continue
        value = masked = unquote_plus(pair[2], errors="surrogateescape")
        if field := masker.fields.cover([unquote_plus(pair[1])]):
            masked = masker.for_field(field, value)
        elif json_text.OPENING.match(value):
            masked = json_text.mask_json(masker, value)
        if masked != value:
            yield Edit(*pair.span(2), _escaped(masked))
