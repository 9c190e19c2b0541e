"""Stars out known secrets wherever an upstream echoes them. It reads bytes, and keeps their number."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus

_SHORTEST_PART = 8


def _parts(secret: str) -> Iterator[str]:
    """Returns a secret and its parts: the token of `Bearer …`, or the password of `Basic …`."""
    yield secret
    parts = [secret.rpartition(" ")[2]]
    with suppress(ValueError):
        parts.append(base64.b64decode(parts[0], validate=True).decode().partition(":")[2])
    yield from (part for part in parts if len(part) >= _SHORTEST_PART)


def _spellings(part: str) -> set[bytes]:
    in_json = json.dumps(part)[1:-1]
    in_safe_json = re.sub(r"[<>&]", lambda found: f"\\u{ord(found[0]):04x}", in_json)
    in_url = {quote(part), quote(part, safe=""), quote_plus(part)}
    in_url |= {re.sub("%..", lambda found: found[0].lower(), spelling) for spelling in in_url}
    in_dotnet_json = re.sub(r"[<>&+'`]", lambda found: f"\\u{ord(found[0]):04X}", in_json)
    texts = {
        part,
        in_json,
        in_safe_json,
        in_safe_json.replace("/", "\\/"),
        in_dotnet_json,
        in_json.replace("/", "\\/"),
        html.escape(part),
        *in_url,
    }
    return {text.encode() for text in texts} | {base64.b64encode(part.encode()).rstrip(b"=")}


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {spelling for secret in secrets for part in _parts(secret) for spelling in _spellings(part)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def whole(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def so_far(self, data: bytes) -> tuple[bytes, bytes]:
        """Splits a stream's text into what may be passed on, and the end that must wait because a secret could begin
        there.
        """
        data = self.whole(data)
        cut = len(data)
        for spelling in self._spellings:
            start = data.find(spelling[:1], max(len(data) - len(spelling), 0), cut)
            while start >= 0 and not spelling.startswith(data[start:]):
                start = data.find(spelling[:1], start + 1, cut)
            cut = cut if start < 0 else start
        return data[:cut], data[cut:]
