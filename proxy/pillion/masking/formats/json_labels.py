"""Finds the labels that stand apart from their values in a JSON document: headings, and names beside values."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import re2

from pillion.masking.formats.grids import labelled_cells, tells
from pillion.masking.masker import Masker
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable

_HEADINGS = re.compile(
    r"(?i).*(?:columns?|cols|headers?|headings|fields|keys|names|labels|schema|rowtype|meta|info|metadata)"
)
_NAMES = frozenset("name key field label title column attribute property type id fieldname displayname".split())
_VALUES = frozenset("value values val number stringvalue".split())
_ROW_KEYS = frozenset("f data row cells values".split())  # as BigQuery, Athena and others wrap a row
_MAY_HAVE_LABELS = re2.compile(
    rb'[\[,]\s*\[|(?i:"(?:values?|val|number|stringvalue|f|row|cells|varcharvalue)"\s*:)|"Secret(?:List)?"'
)

_skip_value = json.JSONDecoder(strict=False).raw_decode

SECRET_DATA = "\0secret"  # a label that makes any value a secret

Place = tuple[int, object]  # the id of a list or an object, and an index or a key in it


def labels_by_position(masker: Masker, text: str) -> dict[int, str]:
    """Maps the position of a scalar, counted in the order of the text, to the label that says what it is."""
    if _MAY_HAVE_LABELS.search(text.encode(errors="replace")):
        if exact_json.has_too_many_values(text):
            raise Unreadable(f"its JSON holds more than {exact_json.MAX_VALUES:,} values")
        with suppress(Unreadable, ValueError, RecursionError):
            document = text.lstrip("\ufeff \t\r\n")
            return _Labeller(masker).positions(
                exact_json.loads(document[: _skip_value(document)[1]])
            )  # prose may follow
    return {}


class _Labeller:
    def __init__(self, masker: Masker) -> None:
        self._tells = cache(partial(tells, masker))
        self._labels: dict[Place, str] = {}
        self._headings: dict[int, dict[int, str]] = {}  # the telling ones, by the length of their rows

    def positions(self, document: Any) -> dict[int, str]:
        members = [member for member in _members(document) if isinstance(member[2], dict | list)]
        for _, key, value in members:
            self._note_headings(key, value)
        for _, key, value in members:
            (self._in_object if isinstance(value, dict) else self._in_list)(key, value)
        found: dict[int, str] = {}
        count, inherited = 0, dict[int, str]()
        for parent, key, value in _members(document) if self._labels else ():
            label = self._labels.get((id(parent), key)) or inherited.get(id(parent))
            if not isinstance(value, dict | list):
                found |= {count: label} if label else {}
                count += 1
            elif label:
                inherited[id(value)] = label
        return found

    def _note_headings(self, key: object, value: Any) -> None:
        if isinstance(value, list) and isinstance(key, str) and _HEADINGS.fullmatch(key[-64:]):
            names = [_name_in(each) if isinstance(each, dict) else each for each in value]
            telling = {n: name for n, name in enumerate(names) if isinstance(name, str) and self._tells(name)}
            self._headings.setdefault(len(names), {}).update(telling)

    def _in_object(self, key: object, value: dict[str, Any]) -> None:
        holders = [each for each in value if each.lower() in _VALUES]
        names = (name for each, name in value.items() if each.lower() in _NAMES) if holders else ()
        labels = (each for each in (*names, key) if holders and isinstance(each, str) and self._tells(each))
        if label := next(labels, None):
            self._labels |= {(id(value), holder): label for holder in holders}
        if value.get("kind") in ("Secret", "SecretList"):  # in Kubernetes, whose lists leave the kind off their items
            for secret in (value, *(items if isinstance(items := value.get("items"), list) else ())):
                self._labels |= {(id(secret), each): SECRET_DATA for each in ("data", "stringData")}

    def _in_list(self, key: object, value: list[Any]) -> None:
        rows = [row for each in value if (row := _row_in(each)) is not None]
        for row in rows:
            self._labels |= {(id(row), column): label for column, label in self._headings.get(len(row), {}).items()}
        if rows and not self._headings.get(len(rows[0])):
            texts = [[_text_in(cell) for cell in row] for row in rows]
            for number, column, label in labelled_cells(texts, self._tells, has_headings=False):
                self._labels[id(rows[number]), column] = label


def _members(document: Any) -> Iterator[tuple[Any, object, Any]]:
    """Yields each value with its container and its key or index, in the order of the text."""
    pending: list[tuple[Any, object, Any]] = [(None, None, document)]
    while pending:
        yield (member := pending.pop())
        if isinstance(value := member[2], dict):
            pending += ((value, key, item) for key, item in reversed(exact_json.pairs_of(value)))
        elif isinstance(value, list):
            pending += ((value, index, value[index]) for index in reversed(range(len(value))))


def _name_in(column: dict[str, Any]) -> Any:
    names = {key.lower(): value for key, value in column.items()}
    return next((names[key] for key in ("name", "label", "title", "field", "text", "key", "id") if key in names), None)


def _row_in(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        return next((each for key, each in value.items() if isinstance(each, list) and key.lower() in _ROW_KEYS), None)
    return value if isinstance(value, list) else None


def _text_in(cell: Any) -> str | None:
    cell = next(iter(cell.values())) if isinstance(cell, dict) and len(cell) == 1 else cell
    return cell if isinstance(cell, str) else None
