"""Text that an API wraps in base64. It is unwrapped, masked and wrapped again; binary data stays as it is."""

import base64
import binascii
import re
from collections.abc import Iterator

import re2

from pillion.masking.detectors.exemptions import is_a_cursor
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit

_DIGIT = rb"(?:[\w+/-]|\\/)"
_SHORT = rb"[\w+/-]{6,11}={1,2}|Kioq"  # the latter is a field's mask
_RUN = rb"([\w+-]%s{11,}(?:(?:\\r|\r)?(?:\\n|\n)%s*)*={0,2}(?:\\n)?|%s)" % (_DIGIT, _DIGIT, _SHORT)
# A whole string, value or element, or a data URL. In the middle of prose, nothing says where such a run begins.
_WRAPPED = re2.compile(rb'(?m)(?:"|;base64,|>)' + _RUN + rb'["<)]|(?:: |;base64,)([\w+/-]{12,}={0,2}|%s)\r?$' % _SHORT)
_BREAKS = re.compile(r"\\[rn]?|\s")
_READABLE = re.compile(rb"[ -~]{20}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f]")
_KEY_BEFORE = re.compile(r'([\w.-]{1,64})"?\s?:\s?"?\Z')
_SAMPLE = 64


def _decoded(written: str) -> tuple[str, str] | None:
    """Returns the text, and a charset that gives its bytes back."""
    encoded = _BREAKS.sub("", written).rstrip("=") if "\\" in written or "\n" in written else written.rstrip("=")
    try:
        if len(encoded) > _SAMPLE and b"\0" in base64.urlsafe_b64decode(encoded[:_SAMPLE]):  # spares decoding an image
            return None
        data = base64.urlsafe_b64decode(encoded + "==")
    except (binascii.Error, ValueError):
        return None
    is_readable = b"\0" not in data and _READABLE.search(data)
    try:
        return (text, "utf-8") if not _CONTROL.search(text := data.decode()) or is_readable else None
    except UnicodeDecodeError:
        return (data.decode("latin-1"), "latin-1") if is_readable else None


def unwrapped(written: str) -> str | None:
    """Decodes base64 in either alphabet. Returns None unless it holds text."""
    return decoded[0] if (decoded := _decoded(written)) else None


def wrapped_like(written: str, text: str) -> str:
    is_for_urls, (_, charset) = "-" in written or "_" in written, _decoded(written) or ("", "utf-8")
    return (base64.urlsafe_b64encode if is_for_urls else base64.b64encode)(text.encode(charset, "replace")).decode()


def wrapped_texts(text: str) -> Iterator[tuple[int, int, str]]:
    """Yields the start, the end and the content of each run of base64 that holds text."""
    for found in _WRAPPED.finditer(text.encode("ascii", "replace")):
        start, end = found.span(found.lastindex)
        if (inner := unwrapped(text[start:end])) and not is_a_cursor(text, start):
            yield start, end, inner


def base64_edits(masker: Masker, text: str) -> list[Edit]:
    edits = []
    for start, end, inner in wrapped_texts(text):
        masked = masker.nested(inner)
        if masked == inner and len(inner) < 256 and (key := _KEY_BEFORE.search(text, max(start - 70, 0), start)):
            masked = masker.without_fields.under(key[1], inner)
        if masked != inner:
            edits.append(Edit(start, end, wrapped_like(text[start:end], masked)))
    return edits
