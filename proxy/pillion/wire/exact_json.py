"""JSON that keeps what the standard library forgets: a number's own digits, and a key given twice."""

import json
import re
from itertools import islice
from json.encoder import encode_basestring as _quoted
from operator import itemgetter
from typing import Any

from pillion.wire.errors import Unreadable

_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+"?')
MAX_VALUES = 1_000_000
MAX_DEPTH = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


class Number(float):
    """A number with a fraction or an exponent, which is written back as it was read."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


class Ambiguous(dict[str, Any]):
    """An object that gives some keys twice. Parsers disagree on which value counts."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else Ambiguous(pairs)


def _not_a_number(_: str) -> None:
    raise ValueError


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Number, parse_constant=_not_a_number)


def has_too_many_values(text: str) -> bool:
    """Parsed, a value takes up to a hundred times the memory of its text."""

    def count(part: str) -> int:
        return sum(map(part.count, ",[{"))

    if len(text) <= MAX_VALUES or (in_all := count(text)) <= MAX_VALUES:
        return False
    strings = islice(_STRING.finditer(text), 2 * MAX_VALUES)
    return in_all - sum(count(each[0]) for each in strings) > MAX_VALUES


def loads(text: str) -> Any:
    if has_too_many_values(text):
        raise Unreadable(f"its JSON holds more than {MAX_VALUES:,} values")
    try:
        return _DECODER.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise Unreadable("its JSON is nested too deeply") from None
    except ValueError:
        raise Unreadable("it is not valid JSON") from None


def is_json(text: str) -> bool:
    try:
        loads(text)
    except Unreadable:
        return False
    return True


def pairs_of(value: dict[str, Any]) -> list[tuple[str, Any]]:
    return value.pairs if isinstance(value, Ambiguous) else list(value.items())


def dumps(value: Any, *, sort_keys: bool = False, depth: int = 0) -> str:
    text = _written(value, sort_keys, depth)
    return text if text.isascii() else _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", text)


def _written(value: Any, sort_keys: bool, depth: int) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, Number):
        return value.text
    if depth > MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, Ambiguous) else value.items()
        members = [
            f"{_quoted(str(key))}:{_quoted(item) if type(item) is str else _written(item, sort_keys, depth + 1)}"
            for key, item in (sorted(pairs, key=itemgetter(0)) if sort_keys else pairs)
        ]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_written(item, sort_keys, depth + 1) for item in value]) + "]"
    return json.dumps(value)
