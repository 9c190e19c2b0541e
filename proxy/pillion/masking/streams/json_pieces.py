"""JSON and JSON Lines, passed on member by member. Each stretch is masked behind the keys that lead to it."""

import re

from pillion.masking.formats.json_text import OPENING, is_undecided, json_edits
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply
from pillion.masking.streams.text import TextStream
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.exact_json import MAX_DEPTH

_MARK = re.compile(r'[{}\[\],"\n]')
_INSIDE_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_LONGEST_LABEL = 256
_SIGNED_PARTS = ('"thinking"', '"redacted_thinking"', '"signature"')


class JsonStream:
    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker = masker
        self._limit = limit
        self._text = ""
        self._scanned = 0
        self._string_start: int | None = None
        self._last_string = ""
        self._in_signed_block = False  # it is known for one only when it is whole
        self._open: list[str] = []  # what opened each container, such as `"phones":[`
        self._lead = ""  # the same at the start of `_text`
        self._member_start: int | None = None  # of the member being read, unless it holds a container

    def feed(self, piece: str, *, final: bool = False) -> str:
        self._text += piece
        cut, next_lead = (len(self._text), "") if final else self._scan()
        if len(self._text) - cut > self._limit:
            raise TooLarge(self._limit)
        if not cut:
            return ""
        ready, shift = self._text[:cut], len(self._lead)
        edits = json_edits(self._masker, self._lead + ready)
        self._text, self._lead, self._scanned = self._text[cut:], next_lead, self._scanned - cut
        self._string_start = None if self._string_start is None else self._string_start - cut
        self._member_start = None if self._member_start is None else self._member_start - cut
        return apply(ready, [Edit(e.start - shift, e.end - shift, e.text) for e in edits if e.start >= shift])

    def _scan(self) -> tuple[int, str]:
        text, cut, lead, neighbour = self._text, 0, self._open, ""
        while self._leaves_string() and (found := _MARK.search(text, self._scanned)):
            mark, self._scanned = found[0], found.end()
            if mark == '"':
                self._string_start = found.start()
            elif mark in "{[":
                if len(self._open) == MAX_DEPTH:
                    raise Unreadable(f"its JSON is nested more than {MAX_DEPTH} deep")
                in_object = self._open and self._open[-1][-1] == "{"
                self._open = [*self._open, f"{self._last_string}:{mark}" if in_object else mark]
                self._member_start = found.end()
            elif mark in "}]":
                self._open, self._in_signed_block = self._open[:-1], False
                cut, lead, neighbour, self._member_start = found.end(), self._open, "", None
            elif (mark == "," and self._open and not self._in_signed_block) or (mark == "\n" and not self._open):
                cut, lead = found.end(), self._open
                # It can be the next member's label, as in {"name": "phone", "value": …}.
                member = text[self._member_start : cut] if self._open and self._member_start is not None else ""
                neighbour, self._member_start = member if len(member) <= _LONGEST_LABEL else "", cut
        if self._string_start is None:
            self._scanned = len(text)
        return cut, "".join(lead) + neighbour or "[]\n"

    def _leaves_string(self) -> bool:
        if self._string_start is None:
            return True
        inside = _INSIDE_STRING.match(self._text, self._scanned)
        self._scanned = inside.end() if inside else self._scanned
        if not self._text.startswith('"', self._scanned):
            return False
        self._scanned += 1
        is_short = self._scanned - self._string_start < 512
        self._last_string = self._text[self._string_start : self._scanned] if is_short else '""'
        self._in_signed_block |= self._last_string in _SIGNED_PARTS
        self._string_start = None
        return True


class TextOrJson:
    """A model's text, which is JSON when it was asked for structured output."""

    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker, self._limit = masker, limit
        self._start = ""
        self._reader: JsonStream | TextStream | None = None

    def feed(self, piece: str, *, final: bool = False) -> str:
        if not self._reader:
            self._start = piece = self._start + piece
            if not final and is_undecided(piece):
                return ""
            self._reader = JsonStream(self._masker, self._limit) if OPENING.match(piece) else TextStream(self._masker)
        return self._reader.feed(piece, final=final)
