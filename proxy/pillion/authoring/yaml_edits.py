"""Changes the data of a YAML file by rewriting only the lines that differ, so that its comments and layout stay.

A round trip through a YAML library would also re-indent and re-wrap lines that nobody edited, and hide the edit in the
diff that an operator must review.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from pillion.drafts.writing import inline
from pillion.policy.files import File
from pillion.policy.problems import InvalidFiles, Place, Problem
from pillion.policy.yaml_source import KeyPath, read_yaml
from pillion.wire.documents import dig

_WIDTH = 110
_ORDERED = ("cases", "mask_for")  # the mappings in which the first key that fits wins


@dataclass
class _Node:
    start: int
    end: int
    path: KeyPath
    anchor: str | None = None
    alias: str | None = None
    is_scalar: bool = False
    inner: list["_Node"] = field(default_factory=list)
    pairs: dict[str, tuple["_Node", "_Node"]] | None = None  # of a mapping that has a line for each key

    def walk(self) -> Iterator["_Node"]:
        yield self
        for each in self.inner:
            yield from each.walk()


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def is_same(one: Any, other: Any, key: object = None) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        has_its_keys = list(one) == list(other) if key in _ORDERED else one.keys() == other.keys()
        return has_its_keys and all(is_same(value, other[name], name) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other and isinstance(one, bool) == isinstance(other, bool))


def with_data(file: File, data: dict[str, Any]) -> File:
    """Returns the file changed so that it holds `data`. Raises `InvalidFiles` rather than change anything else."""
    old, unfit = read_yaml(*file).data, Problem(Place(file.name), "the console cannot edit this file; edit it by hand")
    try:
        text = file.content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidFiles(unfit) from None
    newline, mark = "\r\n" if "\r\n" in text else "\n", codecs.BOM_UTF8 * file.content.startswith(codecs.BOM_UTF8)
    edited = _Editor(text.replace("\r\n", "\n").removesuffix("\n") + "\n", old).holding(data)
    changed = File(file.name, mark + edited.replace("\n", newline).encode())
    if not is_same(read_yaml(*changed).data, data):
        raise InvalidFiles(unfit)
    return changed


def _written(key: str, value: Any, indent: int) -> str:
    line = f"{inline(key)}: {inline(value)}"
    if not (isinstance(value, dict) and value) or (indent and indent + len(line) <= _WIDTH):
        return line
    return f"{inline(key)}:" + "".join(f"\n{' ' * (indent + 2)}{_written(*each, indent + 2)}" for each in value.items())


class _Editor:
    def __init__(self, text: str, data: Any) -> None:
        self._text, self._data = text, data
        self._lines = [0, *(each.end() for each in re.finditer("[\n\r\x85\u2028\u2029]", text))]
        self._events = (
            e for e in yaml.parse(text, yaml.CSafeLoader) if isinstance(e, yaml.NodeEvent | yaml.CollectionEndEvent)
        )
        self._root = self._node(next(self._events), ())
        self._splices: list[_Splice] = []
        self._changed: list[_Node] = []

    def holding(self, data: dict[str, Any]) -> str:
        if not self._edit(root := self._root, self._data, data):
            self._changed += root.walk()
            lines = (*self._comments(root.start, root), *(_written(*each, 0) for each in data.items()))
            self._splices.append(_Splice(root.start, root.end, "\n".join(lines)))
        # An alias keeps the value that it had, or an edit of one rule would change another.
        values = {each.anchor: dig(self._data, *each.path) for each in self._changed if each.anchor}
        for node in (each for each in root.walk() if each.alias in values):
            if not any(each.start <= node.start < each.end for each in self._splices):
                self._splices.append(_Splice(node.start, node.end, inline(values[str(node.alias)])))
        pieces, position = [], 0
        for start, end, text in sorted(self._splices, key=lambda each: each[:2]):
            pieces += [self._text[position:start], text]
            position = end
        return "".join(pieces) + self._text[position:]

    def _edit(self, node: _Node, old: Any, new: Any) -> bool:
        """Edits a mapping key by key. Returns False if it must be written anew instead."""
        if not (node.pairs and isinstance(new, dict) and new) or ("<<" in node.pairs and old.keys() - new.keys()):
            return False
        kept_then_added = [*(key for key in old if key in new), *(key for key in new if key not in old)]
        if node.path[-1:] and node.path[-1] in _ORDERED and kept_then_added != list(new):
            return False
        self._changed.append(node)
        indent = node.inner[0].start - self._line_start(node.inner[0].start)
        for name, (key, value) in node.pairs.items():
            if name == "<<" or (name in new and is_same(old[name], new[name], name)):
                continue
            if name not in new:
                self._changed += value.walk()
                self._splices.append(_Splice(self._line_start(key.start), self._next_line(value.end), ""))
            elif not self._edit(value, old[name], new[name]):
                self._changed += value.walk()
                lines = *self._comments(key.end, value), _written(name, new[name], indent)
                self._splices.append(_Splice(key.start, value.end, f"\n{' ' * indent}".join(lines)))
        for name, value in new.items():
            if name not in node.pairs and not (name in old and is_same(old[name], value, name)):
                end = self._next_line(node.end)
                self._splices.append(_Splice(end, end, f"{' ' * indent}{_written(name, value, indent)}\n"))
        return True

    def _comments(self, start: int, node: _Node) -> Iterator[str]:
        """Yields the comments between the values of a node that is to be replaced."""
        for scalar in *(each for each in node.walk() if each.is_scalar), _Node(node.end, node.end, ()):
            yield from re.findall("#.*", self._text[start : scalar.start])
            yield from re.findall(r"\A(?:&\S+ +)?[|>][-+\d]* +(#.*)", self._text[scalar.start : scalar.end])
            start = scalar.end

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _next_line(self, position: int) -> int:
        return self._text.index("\n", position) + 1

    def _node(self, event: Any, path: KeyPath) -> _Node:
        start, end = (self._lines[mark.line] + mark.column for mark in (event.start_mark, event.end_mark))
        if isinstance(event, yaml.AliasEvent):
            return _Node(start, end, path, alias=event.anchor)
        if isinstance(event, yaml.ScalarEvent):
            return _Node(start, start + len(self._text[start:end].rstrip()), path, event.anchor, is_scalar=True)
        node, pairs = _Node(start, end, path, event.anchor), {}
        while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
            if isinstance(event, yaml.MappingStartEvent):
                pairs[inner.value] = self._node(inner, path), self._node(next(self._events), (*path, inner.value))  # type: ignore[attr-defined]
                node.inner += pairs[inner.value]  # type: ignore[attr-defined]
            else:
                node.inner.append(self._node(inner, (*path, len(node.inner))))
        mark: Any = inner.end_mark
        node.end = self._lines[mark.line] + mark.column if event.flow_style else node.inner[-1].end
        node.pairs = None if event.flow_style else pairs
        return node
