"""A body that flows. Its start decides how it is read."""

import codecs
import re
from typing import Protocol

from pillion.masking.formats import json_text
from pillion.masking.formats.documents import MARKUP, mask_rows
from pillion.masking.formats.tables import HEADINGS_WITHIN, LINES_SEARCHED, find_headings
from pillion.masking.masker import Masker
from pillion.masking.streams.events import EVENTS, EventStream, FramedStream
from pillion.masking.streams.json_pieces import JsonStream
from pillion.masking.streams.text import TextStream
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.framings import framing_of
from pillion.wire.headers import MediaType
from pillion.wire.text import TextDecoder, as_bytes, charset_of

_UNDECIDED = re.compile(r"\ufeff?\s*(?:<\s*|d|da|dat|data|e|ev|eve|even|event)?")
_OPEN_KEY_BLOCK = re.compile(r"-----BEGIN[A-Z0-9 ]{0,48}-----(?:[^-]|-(?!----)){0,16384}+\Z")
_RECORDS = re.compile(r'(?:(?:[^"\n]++|"[^"]*+")*+\n)*+')


class _Reader(Protocol):
    def feed(self, piece: str, *, final: bool = False) -> str: ...


class _Records:
    """A table, some rows at a time, each batch masked under the headings."""

    def __init__(self, masker: Masker, headings: str, delimiter: str, limit: int) -> None:
        self._masker, self._delimiter, self._limit = masker, delimiter, limit
        self._headings = " ".join(headings.splitlines()) + "\n"
        self._text = ""

    def feed(self, piece: str, *, final: bool = False) -> str:
        self._text += piece
        whole = _RECORDS.match(self._text)
        cut = len(self._text) if final or not whole else whole.end()
        if not final and (block := _OPEN_KEY_BLOCK.search(self._text, 0, cut)):  # the one value that spans lines
            above = _RECORDS.match(self._text, 0, block.start())
            cut = above.end() if above else 0
        if len(self._text) - cut > self._limit:
            raise TooLarge(self._limit)
        rows, self._text = self._text[:cut], self._text[cut:]
        return mask_rows(self._masker, self._headings + rows, self._delimiter).partition("\n")[2] if rows else ""


class _TextOrTable:
    """Flows as text until one of its first lines turns out to be headings, so that prose never waits for a line."""

    def __init__(self, masker: Masker, media: MediaType, limit: int) -> None:
        self._masker, self._declared, self._limit = masker, media.is_table, limit
        self._reader: _Reader = TextStream(masker)
        self._start: str | None = ""  # None once it is known what the text is

    def feed(self, piece: str, *, final: bool = False) -> str:
        if self._start is None:
            return self._reader.feed(piece, final=final)
        passed, text = len(self._start), self._start + piece
        ends_a_line = "\n" in piece or "\r" in piece
        found = find_headings(self._masker, text, declared=self._declared) if ends_a_line else None
        self._start = None if found or len(text) > HEADINGS_WITHIN or text.count("\n") >= LINES_SEARCHED else text
        is_markdown = found and text.startswith("|", found.start)  # which the text reader knows
        if not found or is_markdown or "```" in text or not (found.telling or self._declared):
            return self._reader.feed(piece, final=final)
        above = self._reader.feed(text[passed : found.end], final=True)
        self._reader = _Records(self._masker, text[found.start : found.end], found.delimiter, self._limit)
        return above + self._reader.feed(text[max(found.end, passed) :], final=final)


class BodyStream:
    def __init__(self, masker: Masker, media: MediaType, limit: int) -> None:
        self._masker, self._media, self._limit = masker, media, limit
        self._charset = charset_of(media, b"")
        self._decoder = TextDecoder(self._charset)
        self._encoder = codecs.getincrementalencoder(self._charset)("replace")
        self._start = ""
        self._reader: _Reader | None = None
        self._framed: FramedStream | None = None
        self._is_new = True

    @property
    def patience(self) -> float | None:
        """How long to wait for more before calling `release`. None if nothing is held that a pause would free."""
        stream = self._framed or self._reader
        return stream.messages.patience if isinstance(stream, FramedStream | EventStream) else None

    def release(self) -> bytes:
        if isinstance(self._reader, EventStream):
            return self._encoder.encode(self._reader.release())
        return self._framed.release() if self._framed else b""

    @staticmethod
    def can_read(masker: Masker, media: MediaType, start: bytes) -> bool:
        """Reports whether a body can be masked as a stream.

        What cannot be cut, or may not be in the charset that it declares, is masked whole.
        """
        is_markup = media.is_markup or (masker.fields and MARKUP.match(start[:64].decode(errors="replace")))
        keeps_ascii = as_bytes("a", charset_of(media, b"")) == b"a"
        return not (is_markup or media.is_multipart or media.is_form) and (keeps_ascii or b"\0" in start)

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        if self._is_new and data:
            framing, self._is_new = framing_of(self._media, data, self._limit), False
            self._framed = FramedStream(self._masker, framing, self._limit) if framing else None
        if self._framed:
            return self._framed.feed(data, final=final)
        text = self._decoder.feed(data, final=final)
        if not self._reader:
            self._start = text = self._start + text
            undecided = json_text.is_undecided(text) or (len(text) < 1024 and _UNDECIDED.fullmatch(text))
            if undecided and not final and not self._media.is_event_stream:
                return b""
            self._reader, self._start = self._reader_for(text), ""
        masked = self._reader.feed(text, final=final)
        return self._encoder.encode(masked) if masked else b""

    def _reader_for(self, start: str) -> _Reader:
        if json_text.OPENING.match(start):
            return JsonStream(self._masker, self._limit)
        if self._media.is_event_stream or EVENTS.match(start) or start.startswith("event:"):
            return EventStream(self._masker, self._limit)
        if self._media.is_json and self._masker.fields:
            raise Unreadable("it is not the JSON that it claims to be")
        return _TextOrTable(self._masker, self._media, self._limit)
