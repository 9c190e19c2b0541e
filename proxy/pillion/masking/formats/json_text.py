"""JSON, edited in place: numbers, spacing and key order outside a masked value keep their bytes.

The reader follows strings and brackets only, so it also serves for JSON Lines and for a document that was cut short.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat

from pillion.masking.formats.plain import labelled_fields
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable

MAX_STRING_NESTING = 4  # JSON in a string of JSON in a string…

_SCALAR = r'"(?:[^"\\]++|\\.?)*+"?|-?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]*+)?|true|false|null|NaN|-?Infinity'
# "[1] Smith" and "[2026-01-02] started" open with a bracket too, so an array must hold up until an object or the end.
OPENING = re.compile(
    r'\ufeff?\s*+(?:\{\s*["}]|(?=\[)'
    rf"(?:[\s\[,]|\](?=\s*+(?:[\],]|\Z)|[ \r]*+\n\s*+[\[{{]|\[)|(?:{_SCALAR})(?=\s*+(?:[,\]]|\Z)))*+"
    r'(?:\{\s*+(?:["}]|\Z)|-?[A-Za-z]{0,8}\Z))'
)
_ONLY_A_BRACKET = re.compile(r"\ufeff?\s*+(?:[{\[]\s*+)?")
_ALONE = re.compile(rf"(?:{_SCALAR})[ \t]*+(?![^\r\n])")
_PROSE = re.compile(r'(?:[^\r\n{]++|\{(?!\s*+"))++')
_TOKEN = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)(\s*:)?|[{}\[\]]|[^\s"{}\[\],:\ufeff]+', re.DOTALL)
_NEEDS_ESCAPING = re.compile(r'[^ -~]|["\\]')
_BEFORE_NUMBER = frozenset(":,[-. \t\r\n")
_NUMBER_OR_WORD = re.compile(r"[-+.0-9eE]+|true|false|null")


def escaped(text: str) -> str:
    return exact_json.dumps(text)[1:-1] if _NEEDS_ESCAPING.search(text) else text


def is_undecided(start: str) -> bool:
    """Whether more of a text must come before `OPENING` can tell."""
    may_be_prose = OPENING.fullmatch(start) and '{"' not in start and not start.endswith("\n")
    return len(start) < 1024 and bool(may_be_prose or _ONLY_A_BRACKET.fullmatch(start))


def is_scalar(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text.strip())) and exact_json.is_json(text)


def mask_json(masker: Masker, text: str, *, nesting: int = 0) -> str:
    return apply(text, json_edits(masker, text, nesting))


def json_edits(masker: Masker, text: str, nesting: int = 0) -> list[Edit]:
    edits = masker.edits(text, escaped)
    if masker.fields or not all(map(_inside_a_value, repeat(text), edits)):
        edits = list(_Walk(masker, text, deque(edits), nesting).edits())
    return masker.sparing(text, edits) if masker.sparing and not nesting else edits


def _inside_a_value(text: str, edit: Edit) -> bool:
    """Whether the edit is surely within a string that is not a key. If not, only a walk can tell what it needs."""
    may_be_bare = (not edit.start or text[edit.start - 1] in _BEFORE_NUMBER) and _NUMBER_OR_WORD.fullmatch(
        text, edit.start, edit.end
    )
    closing = text.find('"', edit.end, edit.end + 256)
    return not may_be_bare and "\\" not in edit.text and not (closing > 0 and text[closing + 1 : closing + 2] in ": ")


@dataclass(slots=True)
class _Container:
    is_object: bool
    hidden: str | None  # the field that covers it
    masked_keys: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Walk:
    masker: Masker
    text: str
    found: deque[Edit]
    nesting: int

    def edits(self) -> Iterator[Edit]:
        containers = [_Container(is_object=False, hidden=None)]
        path: list[str] = []
        hidden: str | None = None
        position = 0
        while token := _TOKEN.search(self.text, position):
            start, position, first = token.start(), token.end(), token[0][0]
            if len(containers) == 1 and first not in "{[]}" and (prose := self._prose_at(start)):
                position = start + len(prose)
                edits = [*labelled_fields(self.masker, prose), *self._take(start, position)]
                yield from (Edit(start + edit.start, start + edit.end, edit.text) for edit in edits)
            elif first in "{[":
                containers.append(_Container(first == "{", hidden))
                path += [""] * (first == "{")
            elif first in "}]":
                if len(containers) > 1 and containers.pop().is_object:
                    path.pop()
                hidden = containers[-1].hidden
            elif token[2]:
                if containers[-1].is_object:
                    path[-1] = _string(token[1])
                    hidden = containers[-1].hidden or self.masker.fields.cover(path)
                yield from self._key(token[1], start, containers[-1])
            else:
                yield from self._value(token[0], start, hidden)
        yield from self.found

    def _prose_at(self, start: int) -> str:
        """Reads text that stands between documents, to the end of its line."""
        line = _PROSE.match(self.text, start)
        return line[0] if line and not _ALONE.match(self.text, start) else ""

    def _take(self, start: int, end: int) -> list[Edit]:
        """Removes and returns the edits that begin before `end`, placed within the token at `start`."""
        taken = []
        while self.found and self.found[0].start < end:
            edit = self.found.popleft()
            if edit.end > end:  # only in text that is not JSON after all
                self.found.appendleft(Edit(end, edit.end, ""))
            taken.append(Edit(max(edit.start - start, 0), min(edit.end, end) - start, edit.text))
        return taken

    def _key(self, key: str, start: int, container: _Container) -> Iterator[Edit]:
        if edits := self._take(start, start + len(key)):
            masked = apply(key, edits)
            count = container.masked_keys[masked] = container.masked_keys.get(masked, 0) + 1
            # Two keys can look alike once masked, and a reader would keep only one of them.
            yield Edit(start, start + len(key), masked if count == 1 else f'{masked[:-1]} ({count})"')

    def _value(self, token: str, start: int, hidden: str | None) -> Iterator[Edit]:
        edits = self._take(start, start + len(token))
        is_string = token[0] == '"'
        if hidden and token != "null":
            masked = exact_json.dumps(self.masker.for_field(hidden, _string(token) if is_string else token))
        elif is_string and (edits or self.masker.fields) and (inner := self._inner_document(token)):
            masked_inner = mask_json(self.masker, inner, nesting=self.nesting + 1)
            masked = exact_json.dumps(masked_inner) if masked_inner != inner else apply(token, edits)
        else:
            masked = apply(token, edits)
            masked = f'"{masked}"' if edits and _NUMBER_OR_WORD.fullmatch(token) else masked
        if masked != token:
            yield Edit(start, start + len(token), masked)

    def _inner_document(self, token: str) -> str | None:
        if token[1:2] not in "{[ \\" or not OPENING.match(inner := _string(token)):
            return None
        if self.nesting == MAX_STRING_NESTING:
            raise Unreadable(f"it nests JSON in strings more than {MAX_STRING_NESTING} deep")
        return inner


def _string(token: str) -> str:
    if "\\" in token:
        for closed in (token, token + '"'):
            with suppress(ValueError):
                return str(json.loads(closed, strict=False))
    return token[1:].removesuffix('"')
