"""Masks a whole body. What it holds decides how it is read; its Content-Type can only add to that."""

from pillion.masking.formats import forms, json_text, plain
from pillion.masking.masker import Masker
from pillion.wire.headers import MediaType
from pillion.wire.text import as_text, charset_of


def mask_body(masker: Masker, body: bytes, media: MediaType) -> bytes:
    charset = charset_of(media, body)
    text = as_text(body, charset)
    masked = mask_text(masker, text, media)
    return body if masked == text else masked.encode(charset)


def mask_text(masker: Masker, text: str, media: MediaType) -> str:
    if json_text.OPENING.match(text):
        return json_text.mask_json(masker, text)
    if media.is_form:
        return forms.mask_form(masker, text)
    return plain.mask_plain(masker, text)
