"""Makes a call's text safe to keep: masked with every kind and the capability's fields, then cut."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pillion.core.operation import Operation
from pillion.masking import styles
from pillion.masking.bodies import mask_body, mask_text
from pillion.masking.detectors.patterns import PatternDetector
from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.formats.forms import mask_url
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.spans import FIELD, Kind
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.text import charset_of

MAX_CHARACTERS = 2048
_READ_AHEAD = 4 * MAX_CHARACTERS  # masking comes before cutting, or the cut could leave half a value
_MAX_DECODED = 1024 * 1024
_CUT = "…[cut]"


def _stand_in(kind: str, value: str) -> str:
    return "[REDACTED]" if kind.startswith(FIELD) else styles.partial(kind, value)


class Redactor:
    def __init__(self, fields: Iterable[str] = (), patterns: Iterable[PatternDetector] = ()) -> None:
        self._masker = Masker(Finder(tuple(Kind), patterns, eager=True), _stand_in, Fields(fields, credentials=True))
        self.url = lru_cache(maxsize=64)(self._url)
        self._small_body = lru_cache(maxsize=64)(self._body)  # a write has two records

    def _url(self, url: str) -> str:
        try:
            return _cut(mask_url(self._masker, url[:_READ_AHEAD]), len(url) > _READ_AHEAD)
        except Unreadable:
            return self._url(url.partition("?")[0])

    def place_of(self, operation: Operation) -> str:
        """Gives its target and, after a #, which message it is."""
        detail = operation.detail
        return self.url(str(operation.target)) + (f"#{self.url(detail)}" if detail else "")

    def text(self, text: str) -> str:
        masked = mask_plain(self._masker.without_fields, text[:_READ_AHEAD])
        return _cut(masked, len(text) > _READ_AHEAD)

    def words(self, search: str) -> str:
        """Masks what someone searches for, so that an address or a number finds the records that hold it masked."""
        return " ".join(word if re.fullmatch("[0-9a-f]{24,}", word) else self.text(word) for word in search.split())

    def body(self, headers: Headers, body: bytes) -> str:
        try:
            plain = decoded(headers, body, _MAX_DECODED)
        except Unreadable:
            return _not_shown(body)
        return (self._small_body if len(plain) <= _READ_AHEAD else self._body)(plain, MediaType.of(headers))

    def _body(self, plain: bytes, media: MediaType) -> str:
        try:
            charset = charset_of(media, plain)
            if len(plain) <= _READ_AHEAD or media.is_multipart:
                return _cut(mask_body(self._masker, plain[: 8 * _READ_AHEAD], media).decode(charset, "replace"), False)
            start = plain[:_READ_AHEAD].decode(charset, "replace")
            if "\0" not in start and start.count("\ufffd") < 2:  # one may come from the cut itself
                return _cut(mask_text(self._masker, start, MediaType(media.name if media.is_form else "")), True)
        except Unreadable:
            pass
        return _not_shown(plain)


def _not_shown(body: bytes) -> str:
    return f"[{len(body):,} bytes that cannot be shown masked]"


def _cut(masked: str, was_cut: bool) -> str:
    safe = masked[:-256] if was_cut else masked  # half a value may stand at the cut, where no mask knows it
    kept = safe[:MAX_CHARACTERS].encode(errors="replace").decode().replace("\0", "\ufffd")
    return kept + _CUT if was_cut or len(masked) > MAX_CHARACTERS else kept
