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

import re2

from pillion.masking.formats.base64_text import base64_edits, unwrapped, wrapped_like
from pillion.masking.formats.json_labels import SECRET_DATA, labels_by_position
from pillion.masking.formats.plain import labelled_fields
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, Kind, apply
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable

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
_STRUCTURE = re.compile(r"[:=：<\\]")
# A heading that makes a phone number or a secret of what stands below it.
_TABLE_IN_A_STRING = re2.compile(
    rb"(?i)(?:phone|mobile|tel|fax|ssn|card|password|secret|token|key)s?[* ]*(?:[,;|]|\\t|\\[rn]|</t[hd]>)|kind: Secret"
)
_DEEPEST = 10_000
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


def mask_json(masker: Masker, text: str) -> str:
    return apply(text, json_edits(masker, text))


def json_edits(masker: Masker, text: str) -> list[Edit]:
    edits, labels = masker.edits(text, escaped), labels_by_position(masker, text)
    if wrapped := base64_edits(masker, text):
        edits = _in_order([*wrapped, *edits])
    has_tables = "\\n" in text and _TABLE_IN_A_STRING.search(text.encode(errors="replace"))
    if masker.fields or labels or has_tables or not all(map(_inside_a_value, repeat(text), edits)):
        edits = list(_Walk(masker, text, deque(edits), labels).edits())
    return masker.sparing(text, edits) if masker.sparing and not masker.depth else edits


def _in_order(edits: list[Edit]) -> list[Edit]:
    """Sorts edits, and leaves out those that begin inside an earlier one."""
    kept: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        kept += [edit] if not kept or edit.start >= kept[-1].end else []
    return kept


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
    labels: dict[int, str]
    position_of_value: int = 0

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
                if len(containers) > _DEEPEST:
                    raise Unreadable(f"its JSON is nested more than {_DEEPEST:,} deep")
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
        label = self.labels.get(self.position_of_value)
        self.position_of_value += 1
        if hidden and token != "null":
            masked = exact_json.dumps(self.masker.for_field(hidden, _string(token) if is_string else token))
        elif label and token != "null" and (labelled := self._labelled(label, _string(token) if is_string else token)):
            masked = exact_json.dumps(labelled)
        elif is_string and (inner := self._inner_document(token, bool(edits))):
            masked = exact_json.dumps(nested) if (nested := self.masker.nested(inner)) != inner else apply(token, edits)
        else:
            masked = apply(token, edits)
            masked = f'"{masked}"' if edits and _NUMBER_OR_WORD.fullmatch(token) else masked
        if masked != token:
            yield Edit(start, start + len(token), masked)

    def _labelled(self, label: str, value: str) -> str | None:
        """Masks a value for its label. Returns None if the label changes nothing."""
        if label != SECRET_DATA:
            return masked if (masked := self.masker.under(label, value)) != value else None
        if Kind.SECRET not in self.masker.finder.kinds:
            return None
        inner = unwrapped(value)
        masked = self.masker.stand_in(Kind.SECRET, inner or value)
        return wrapped_like(value, masked) if inner else masked

    def _inner_document(self, token: str, has_edits: bool) -> str | None:
        """Returns a string's text if that has a structure of its own in which something could be hidden."""
        if (has_edits or self.masker.fields) and token[1:2] in "{[ \\" and OPENING.match(inner := _string(token)):
            return inner
        is_structured = len(token) > 6 and _STRUCTURE.search(token)
        if is_structured and self.masker.fields.may_be_named_in(inner := _string(token)):
            return inner
        return (
            inner
            if is_structured and "\\n" in token and _TABLE_IN_A_STRING.search(token.encode(errors="replace"))
            else None
        )


def _string(token: str) -> str:
    if "\\" in token:
        for closed in (token, token + '"'):
            with suppress(ValueError):
                return str(json.loads(closed, strict=False))
    return token[1:].removesuffix('"')
