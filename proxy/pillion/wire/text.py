"""A body as text, in the charset that it declares."""

import codecs
import re
from collections.abc import Callable

from pillion.wire.errors import NotText, Unreadable
from pillion.wire.headers import MediaType

_DECLARED_INSIDE = re.compile(rb"""<(?:\?xml[^>]*\sencoding|meta[^>]*charset)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
# The WHATWG Encoding Standard reads these labels as their supersets, and so do the servers that send them.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "ascii": "utf-8"}
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
_NOT_CHARSETS = frozenset({"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"})


def charset_of(media: MediaType, start: bytes) -> str:
    label = media.charset
    if not label and start.startswith(b"<") and (inside := _DECLARED_INSIDE.search(start, 0, 1024)):
        label = inside[1].decode()
    if not label:
        return "utf-8"
    try:
        name = codecs.lookup(label).name
        "a".encode(name)  # refuses codecs such as base64, which are not for text
    except (LookupError, ValueError):
        name = "undefined"
    if name in _NOT_CHARSETS:
        raise Unreadable("its charset is not known")
    if name == "utf-16" and start and not start.startswith(_UTF16_MARKS):
        return "utf-16-le"
    return _SUPERSETS.get(name, name)


def is_binary(media: MediaType, start: bytes) -> bool:
    """Reports whether a body is not text at all. Text in a wrong or undeclared charset is still text."""
    if media.name.startswith("application/x-git-"):  # its lines carry their lengths, and its packs are compressed
        return True
    is_called_text = media.name.startswith("text/") or media.is_json or media.is_markup or media.is_form
    if is_called_text or media.is_multipart or media.name == AWS_EVENT_STREAM or start.startswith(_UTF16_MARKS):
        return False
    return start.startswith(b"%PDF-") or bool(_CONTROL.search(start, 0, 8192))


def as_text(body: bytes, charset: str = "utf-8") -> str:
    return _decoded(body.decode, charset, charset)


def as_bytes(text: str, charset: str, like: bytes = b"") -> bytes:
    """Encodes text in the byte order that `like` has."""
    try:
        if charset == "utf-16" and like.startswith(codecs.BOM_UTF16_BE):
            return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
        return text.encode(charset)
    except UnicodeError:
        raise Unreadable(f"it cannot be written back as {charset}") from None


def unambiguous_text(body: bytes, media: MediaType) -> str:
    """Decodes text only if it reads the same in the declared charset and in UTF-8, since upstreams differ."""
    text = as_text(body)
    if as_text(body, charset_of(media, b"")) != text:
        raise Unreadable("it declares a charset other than UTF-8")
    return text


class TextDecoder:
    def __init__(self, charset: str) -> None:
        self._charset = charset
        self._decoder = codecs.getincrementaldecoder(charset)()

    def feed(self, data: bytes, *, final: bool = False) -> str:
        return _decoded(self._decoder.decode, self._charset, data, final)


def _decoded(decode: Callable[..., str], charset: str, *arguments: object) -> str:
    try:
        text = decode(*arguments)
    except UnicodeError:
        raise NotText(f"it is not {charset} text") from None
    if "\0" in text:
        raise NotText(f"it is binary, not {charset} text")
    return text
