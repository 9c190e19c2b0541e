"""Reads YAML with the line of every key, and refuses what YAML would read otherwise than its author meant."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from pillion.policy.problems import InvalidFiles, Place, Problem
from pillion.wire.exact_json import Number

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 500_000  # counted with aliases expanded

KeyPath = tuple[str | int, ...]

_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9_]{0,64})")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SURPRISES = {
    re.compile(r"(?i:yes|no|on|off)"): 'can mean text or a boolean in YAML; write true or false, or "{}" in quotes',
    re.compile(r"0[0-9_]{1,20}|0x[0-9a-fA-F]+|[0-9]+(?::[0-5]?[0-9])+"): (
        'is a number in another base in YAML; write it in decimal, or "{}" in quotes'
    ),
}


@dataclass
class Source:
    file: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def place(self, *path: str | int) -> Place:
        """Returns the line of `path`, or of the nearest key above it that is written out."""
        return Place(
            self.file, next((self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines), 1)
        )


def read_yaml(file: str, content: bytes) -> Source:
    if len(content) > MAX_BYTES:
        raise InvalidFiles(Problem(Place(file), f"the file is larger than {MAX_BYTES:,} bytes; split it"))
    try:
        return _Reader(file, content).read()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        message = f"not valid YAML: {error.problem}{context}; check the indentation (spaces, not tabs) and the quotes"
        raise InvalidFiles(Problem(Place(file, mark.line + 1 if mark else 1), message)) from None
    except yaml.reader.ReaderError as error:
        place = Place(file, content.count(b"\n", 0, error.position) + 1)
        raise InvalidFiles(Problem(place, f"not readable as text ({error.reason}); save the file as UTF-8")) from None


class _Reader:
    """Builds values from the parser's events, so that depth and aliases are bounded before they cost anything."""

    def __init__(self, file: str, content: bytes) -> None:
        self._source = Source(file)
        self._events = yaml.parse(content, Loader=yaml.CSafeLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def read(self) -> Source:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if value is not None and self._source.data is not None:
                    raise self._error(event, "a second YAML document starts here; move it to a file of its own")
                self._source.data = self._source.data if value is None else value
        return self._source

    def _error(self, event: yaml.Event, message: str) -> InvalidFiles:
        return InvalidFiles(Problem(Place(self._source.file, _line(event)), message))

    def _value(self, event: Any, path: KeyPath) -> Any:
        before = self._count
        self._count += 1
        if len(path) > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag:
            raise self._error(event, "YAML tags are not supported; put text that starts with ! in quotes")
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else self._plain(event)
        else:
            value = self._mapping(path) if isinstance(event, yaml.MappingStartEvent) else self._sequence(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _alias(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"no anchor &{event.anchor} stands above; put text that starts with * in quotes")
        value, size = self._anchors[event.anchor]
        self._count += size
        if self._count > MAX_VALUES:
            raise self._error(event, f"aliases expand to more than {MAX_VALUES:,} values")
        return value

    def _plain(self, event: yaml.ScalarEvent) -> Any:
        text = event.value
        for surprise, message in _SURPRISES.items():
            if surprise.fullmatch(text):
                raise self._error(event, f"{text} {message.format(text)}")
        if _INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        return Number(text) if _DECIMAL.fullmatch(text) else _CONSTANTS.get(text.lower(), text)

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._source.lines[*path, len(items)] = _line(event)
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text; put text with { or * in quotes")
            key = event.value
            if key in mapping:
                first = self._source.lines[*path, key]
                raise self._error(event, f'duplicate key "{key}", first given on line {first}; keep one')
            self._source.lines[*path, key] = _line(event)
            mapping[key] = self._value(next(self._events), (*path, key))
            if key == "<<":
                for base in mapping[key] if isinstance(mapping[key], list) else [mapping[key]]:
                    if not isinstance(base, dict):
                        raise self._error(event, "<< merges mappings only")
                    inherited = base | inherited
        mapping.pop("<<", None)
        return inherited | mapping


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
