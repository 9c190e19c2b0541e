"""Picks the reader for a text. What the text holds decides; its Content-Type can only add to that."""

import re
from dataclasses import replace

from pillion.masking.finder import Finder
from pillion.masking.formats import json_text
from pillion.masking.formats.forms import mask_form
from pillion.masking.formats.markup import mask_markup
from pillion.masking.formats.plain import labelled_fields, mask_plain
from pillion.masking.formats.prose import structure_edits
from pillion.masking.formats.tables import HEADINGS_WITHIN, find_headings, mask_table
from pillion.masking.masker import Masker
from pillion.masking.spans import apply
from pillion.masking.view import COLOUR
from pillion.wire.headers import MediaType

MARKUP = re.compile(r"\ufeff?\s*<[\w?!]")
_FORM = re.compile(r"[\w.%\[\]+-]+=[^\s&]*+(?:&[^\s&]*+)*+")
_RULER_BELOW = re.compile(r"[ \t|:+]*-[-:| ]")  # which makes it a table in prose, and not CSV
_JSON_INSIDE = re.compile(r'\{\s*"')


def mask_document(masker: Masker, text: str, media: MediaType) -> str:
    masked = _by_format(masker, text, media)
    if "\x1b" not in text:
        return masked
    # Colours can hide a structure from its reader. They are kept only if they hid nothing.
    uncoloured = _by_format(masker, COLOUR.sub("", text), media)
    return masked if uncoloured == COLOUR.sub("", masked) else uncoloured


def _by_format(masker: Masker, text: str, media: MediaType) -> str:
    if json_text.OPENING.match(text) or (media.is_json and json_text.is_scalar(text)):
        return json_text.mask_json(masker, text)
    if masker.fields and (inside := _JSON_INSIDE.search(text)):  # JSONP, a script in a page, a line of a log
        text = text[: inside.start()] + json_text.mask_json(replace(masker, finder=Finder()), text[inside.start() :])
    if MARKUP.match(text):
        return mask_markup(masker, text)
    if media.is_form or _FORM.fullmatch(text):
        return mask_form(masker, text)
    if (
        "```" not in text[:HEADINGS_WITHIN]
        and (headings := find_headings(masker, text, declared=media.is_table))
        and not _RULER_BELOW.match(text, headings.end)
    ):
        return mask_rows(masker, text, headings.delimiter, headings.start)
    return mask_rows(masker, text, ",") if media.is_table else mask_plain(masker, text)


def mask_rows(masker: Masker, text: str, delimiter: str, start: int = 0) -> str:
    text = mask_table(masker, text, delimiter, start)
    return apply(text, [*structure_edits(masker, text), *labelled_fields(masker, text)])
