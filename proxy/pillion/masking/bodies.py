"""Masks a whole body, in the charset that it declares."""

from contextlib import suppress
from dataclasses import replace

from pillion.masking.formats.documents import mask_document
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.streams.events import EVENTS, EventStream, FramedStream
from pillion.wire.errors import Unreadable
from pillion.wire.framings import framing_of
from pillion.wire.headers import MediaType
from pillion.wire.multipart import Multipart, Part
from pillion.wire.text import as_bytes, as_text, charset_of, is_binary


def mask_body(masker: Masker, body: bytes, media: MediaType) -> bytes:
    if masker.passes_binary and is_binary(media, body):
        return body
    if body and (framing := framing_of(media, body, len(body))):
        return FramedStream(masker, framing, len(body)).feed(body, final=True)
    if media.is_multipart and body:
        return _mask_multipart(masker, Multipart.parse(body, media))
    charset = charset_of(media, body)
    text = as_text(body, charset)
    if (masked := mask_text(masker, text, media)) != text:
        body = as_bytes(masked, charset, like=body)
    if charset != "utf-8":  # the charset may be a lie that the reader sees through
        with suppress(UnicodeError):
            if (as_utf8 := body.decode()) != masked and "\0" not in as_utf8:
                return mask_text(masker, as_utf8, media).encode()
    return body


def mask_text(masker: Masker, text: str, media: MediaType) -> str:
    if EVENTS.match(text):
        return EventStream(masker, limit=len(text)).feed(text, final=True)
    if masker.for_chats and text.startswith("{"):
        return masker.for_chats(masker, text)
    return mask_document(masker, text, media)


def _mask_multipart(masker: Masker, whole: Multipart) -> bytes:
    def plainly(data: bytes) -> bytes:
        return mask_plain(masker.without_fields, as_text(data)).encode()

    def masked(part: Part) -> Part:
        content, media = part.plain_content(), MediaType.of(part.headers)
        if media.is_multipart:
            raise Unreadable("one of its parts is multipart itself")
        if field := masker.fields.cover([part.name]):
            content = masker.for_field(field, as_text(content, charset_of(media, content))).encode()
        elif spans := len(content) < 256 and masker.finder.find_labelled(part.name, content.decode(errors="replace")):
            content = masker.replacing(as_text(content), spans).encode()
        else:
            content = mask_body(masker, content, media)
        if whole.delimiter[2:] in content:
            raise Unreadable("its boundary also stands inside a value")
        return Part(plainly(part.head), content).with_true_length()

    parts = tuple(map(masked, whole.parts))
    return bytes(replace(whole, preamble=plainly(whole.preamble), parts=parts, epilogue=plainly(whole.epilogue)))
