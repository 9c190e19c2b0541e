"""Finds what a CEL expression reads, from the syntax tree that the CEL library parsed.

The library gives the tree only as a serialised `cel.expr.ParsedExpr`. The field numbers are those of `syntax.proto`
in the CEL specification.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
_STRING = 6

Path = tuple[str, ...]


@dataclass
class References:
    paths: list[Path] = field(default_factory=list)  # each variable, with the keys that are taken from it
    other_keys: set[str] = field(default_factory=set)  # taken from something else, such as the item of a loop
    texts: set[str] = field(default_factory=set)  # the string literals
    calls: list[tuple[str, str | None]] = field(default_factory=list)  # each with its first argument, if a literal


def references_in(serialised: bytes) -> References:
    references = References()
    _visit(_fields(_fields(serialised)[2][0])[2][0], frozenset(), references)
    return references


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    found = defaultdict(list)
    for each in UnknownFieldSet(Empty.FromString(message)):  # type: ignore[attr-defined]
        found[each.field_number].append(each.data)
    return found


def _literal(expression: bytes) -> str | None:
    texts = [text for constant in _fields(expression)[_CONSTANT] for text in _fields(constant)[_STRING]]
    return texts[0].decode() if texts else None


def _without_keys(expression: bytes) -> tuple[bytes, Path]:
    """Splits `a.b["c"]` into `a` and its keys."""
    keys: list[str] = []
    while True:
        node = _fields(expression)
        select, call = (_fields(b"".join(node[kind])) for kind in (_SELECT, _CALL))
        if select:
            expression, key = select[1][0], select[2][0].decode()
        elif call[2] == [b"_[_]"] and (key := _literal(call[3][1])) is not None:
            expression = call[3][0]
        else:
            return expression, tuple(reversed(keys))
        keys.append(key)


def _visit(expression: bytes, loop_variables: frozenset[str], references: References) -> None:
    expression, keys = _without_keys(expression)
    node = _fields(expression)
    for name in (_fields(each)[1][0].decode() for each in node[_IDENTIFIER]):
        if name not in loop_variables:
            references.paths.append((name.lstrip("."), *keys))
            return
    references.other_keys.update(keys)
    if (text := _literal(expression)) is not None:
        references.texts.add(text)

    children = [item for each in node[_LIST] for item in _fields(each)[1]]
    for call in map(_fields, node[_CALL]):
        references.calls.append((call[2][0].decode(), _literal(call[3][0]) if call[3] else None))
        children += call[1] + call[3]
    for entry in (_fields(entry) for each in node[_MAP] for entry in _fields(each)[2]):
        children += entry[3] + entry[4]
    for loop in map(_fields, node[_LOOP]):
        children += loop[2]
        for part in loop[5] + loop[6] + loop[7]:
            _visit(part, loop_variables | {name.decode() for name in loop[1] + loop[3]}, references)
    for child in children:
        _visit(child, loop_variables, references)
