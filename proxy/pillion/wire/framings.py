"""The framings of a stream of JSON messages other than server-sent events: JSON Lines, a JSON array, and AWS's."""

import base64
import json
import re
import struct
import zlib
from contextlib import suppress
from typing import Any, Protocol

from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.text import AWS_EVENT_STREAM, TextDecoder, as_text

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a checksum of those two
_BEFORE_AN_ITEM = re.compile(r"[\s,\[]*")
_GEMINIS_ARRAY = re.compile(rb'\[\s*\{\s*"candidates"\s*:')
_OLLAMAS_LINE = re.compile(rb'\{"model": ?"[^\n]*"done": ?false')
_ONE_LINE = re.compile(rb"[^\n]*\}\r?\n|[^\n]*\Z")  # and not a document that is spread over lines
_skip_value = json.JSONDecoder(strict=False).raw_decode


class Framing(Protocol):
    def split(self, data: bytes, *, final: bool) -> list[tuple[Any, str]]:
        """Returns the messages that this piece completes, each with what `join` needs to frame it again."""

    def join(self, frame: Any, message: str) -> bytes: ...


class JsonLines:
    def __init__(self, limit: int) -> None:
        self._decoder, self._rest, self._limit = TextDecoder("utf-8"), "", limit

    def split(self, data: bytes, *, final: bool) -> list[tuple[Any, str]]:
        first, *others = self._decoder.feed(data, final=final).split("\n")
        *lines, self._rest = self._rest + first, *others
        if len(self._rest) > self._limit:
            raise TooLarge(self._limit)
        messages = [("\r\n" if line.endswith("\r") else "\n", line.removesuffix("\r")) for line in lines]
        return [*messages, ("", self._rest)] if final and self._rest else messages

    def join(self, frame: str, message: str) -> bytes:
        return (message + frame).encode()


class JsonArray:
    """An array whose items arrive one by one, which is how Gemini streams without `alt=sse`."""

    def __init__(self, limit: int) -> None:
        self._decoder, self._rest, self._limit, self._has_begun = TextDecoder("utf-8"), "", limit, False

    def split(self, data: bytes, *, final: bool) -> list[tuple[Any, str]]:
        text, position, messages = self._rest + self._decoder.feed(data, final=final), 0, list[tuple[Any, str]]()
        with suppress(ValueError, RecursionError):
            while (b"}" in data or final) and (gap := _BEFORE_AN_ITEM.match(text, position)):
                position = _skip_value(text, gap.end())[1]
                messages.append((True, text[gap.end() : position]))
        self._rest = text[position:]
        if len(self._rest) > self._limit:
            raise TooLarge(self._limit)
        return [*messages, (False, self._rest)] if final else messages

    def join(self, is_an_item: bool, message: str) -> bytes:
        lead, self._has_begun = (",\r\n" if self._has_begun else "[") * is_an_item, True
        return (lead + message).encode()


class AwsEvents:
    """`application/vnd.amazon.eventstream`. InvokeModel wraps each of a provider's own events in base64."""

    def __init__(self, limit: int) -> None:
        self._rest, self._limit = bytearray(), limit

    def split(self, data: bytes, *, final: bool) -> list[tuple[Any, str]]:
        self._rest += data
        messages = []
        while len(self._rest) >= _PRELUDE.size:
            length, of_headers, checksum = _PRELUDE.unpack_from(self._rest)
            if checksum != zlib.crc32(self._rest[:8]) or length < _PRELUDE.size + of_headers + 4:
                raise Unreadable("it is not the event stream that it claims to be")
            if length > self._limit:
                raise TooLarge(self._limit)
            if len(self._rest) < length:
                break
            frame = bytes(self._rest[_PRELUDE.size : length - 4])
            del self._rest[:length]
            messages.append(_unwrapped(frame[:of_headers], as_text(frame[of_headers:])))
        if final and self._rest:
            raise Unreadable("it ends inside an event")
        return messages

    def join(self, frame: tuple[bytes, bool], message: str) -> bytes:
        (headers, is_wrapped), payload = frame, message.encode()
        payload = json.dumps({"bytes": base64.b64encode(payload).decode()}).encode() if is_wrapped else payload
        lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + 4, len(headers))
        whole = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
        return whole + zlib.crc32(whole).to_bytes(4)


def _unwrapped(headers: bytes, payload: str) -> tuple[tuple[bytes, bool], str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if '"bytes"' in payload:
            return (headers, True), base64.b64decode(json.loads(payload)["bytes"]).decode()
    return (headers, False), payload


def framing_of(media: MediaType, start: bytes, limit: int) -> Framing | None:
    """Picks the framing of a body that is a run of messages, by its type or by how a model's stream begins."""
    if media.name == AWS_EVENT_STREAM:
        return AwsEvents(limit)
    if _GEMINIS_ARRAY.match(start):
        return JsonArray(limit)
    is_utf8 = (media.charset or "utf-8").lower() == "utf-8"
    return (
        JsonLines(limit)
        if is_utf8 and (media.is_json_lines or _OLLAMAS_LINE.match(start)) and _ONE_LINE.match(start)
        else None
    )
