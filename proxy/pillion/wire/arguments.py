"""A call's path, query and body as one namespace. A name that an upstream could read otherwise is refused."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self
from urllib.parse import quote_plus, unquote_plus

from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.multipart import Multipart
from pillion.wire.text import charset_of, unambiguous_text

MISSING: Any = object()
_BRACKETS = re.compile(r"(?:\[[^\[\]]+\]){1,8}(?:\[\])?|\[\]")


class ArgumentSource(Enum):
    PATH = auto()
    QUERY = auto()
    FORM = auto()
    JSON = auto()
    MULTIPART = auto()


@dataclass(frozen=True, slots=True)
class Argument:
    source: ArgumentSource
    name: str
    value: Any
    doubtful: bool = False  # only some parsers would see it


def _loosely(name: str) -> str:
    """Normalises an argument's name as lenient servers do.

    Go and ASP.NET ignore letter case; PHP and Rails take `sql[]` and ` sql` for `sql`.
    """
    return name.partition("[")[0].strip().casefold()


def _pairs(source: ArgumentSource, text: str) -> Iterator[Argument]:
    for pair in filter(None, text.split("&")):
        name, _, value = pair.partition("=")
        try:
            yield Argument(source, unquote_plus(name), unquote_plus(value, errors="strict"))
        except UnicodeDecodeError:
            yield Argument(source, unquote_plus(name), value, doubtful=True)
        for after_semicolon in re.findall(r";([^;=]+)=", pair):  # older parsers split there too
            yield Argument(source, unquote_plus(after_semicolon), None, doubtful=True)


class Arguments:
    @classmethod
    def of_document(cls, path: Mapping[str, str], document: dict[str, Any]) -> Self:
        """Takes arguments that have been parsed already."""
        arguments = cls(path, None, b"", MediaType())
        arguments._document = document
        for name, value in exact_json.pairs_of(document):
            arguments._by_name[_loosely(name)].append(Argument(ArgumentSource.JSON, name, value))
        return arguments

    def __init__(self, path: Mapping[str, str], query: str | None, body: bytes, media: MediaType) -> None:
        self._query, self._body, self._media = query or "", body, media
        self._document: Any = None
        self._by_name: dict[str, list[Argument]] = defaultdict(list)
        in_path = (Argument(ArgumentSource.PATH, name, value) for name, value in path.items())
        for argument in (*in_path, *_pairs(ArgumentSource.QUERY, self._query), *self._in_body()):
            self._by_name[_loosely(argument.name)].append(argument)

    def _in_body(self) -> Iterator[Argument]:
        if self._media.is_multipart:
            for part in Multipart.parse(self._body, self._media).parts:
                value = part.plain_content().decode(errors="replace")
                other_charset = charset_of(MediaType.of(part.headers), b"") != "utf-8"
                yield Argument(ArgumentSource.MULTIPART, part.name, value, doubtful=other_charset or "\ufffd" in value)
            return
        text = unambiguous_text(self._body, self._media)
        if self._media.is_json or text.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
            yield from self._in_json(text) if text else ()
        elif self._media.is_form:
            yield from _pairs(ArgumentSource.FORM, text)
        elif text.strip():
            raise Unreadable("its body is not JSON, a form or multipart")

    def _in_json(self, text: str) -> Iterator[Argument]:
        self._document = exact_json.loads(text)
        if not isinstance(self._document, dict):
            raise Unreadable("its JSON is not an object")
        yield from (Argument(ArgumentSource.JSON, *pair) for pair in exact_json.pairs_of(self._document))
        if self._media.is_form:  # curl -d labels JSON so, and servers differ on which to believe
            yield from (replace(pair, doubtful=True) for pair in _pairs(ArgumentSource.FORM, text))

    def names(self) -> list[str]:
        return [given.name for group in self._by_name.values() for given in group if not given.doubtful]

    def outer_names(self, declared: Container[str]) -> list[str]:
        """Lists the names, with a form's `metadata[team]` as `metadata` where that is declared."""
        plain = ((each, each.name.partition("[")[0]) for each in self if not each.doubtful)
        return [
            outer if outer in declared and each.source is not ArgumentSource.JSON else each.name
            for each, outer in plain
        ]

    def __iter__(self) -> Iterator[Argument]:
        """Yields every argument that some server could read, with repeats."""
        return (given for group in self._by_name.values() for given in group)

    def find(self, name: str, *, repeats: bool = False, nested: bool = False) -> Argument | None:
        """Returns the argument of this name.

        With `repeats`, `id=1&id=2` is one argument, whose value is a list. With `nested`, so is `id[0]=1&id[1]=2`.
        """
        given = self._by_name.get(_loosely(name), [])
        alike = repeats and all(
            (each.source, each.name, each.doubtful) == (given[0].source, name, False) for each in given
        )
        if (nested or "[" in name) and given and all("[" in each.name for each in given) and not alike:
            return _in_brackets(name, given)
        if alike and len(given) > 1 and given[0].source is not ArgumentSource.JSON:
            return replace(given[0], value=[each.value for each in given])
        if len(given) > 1:
            raise Unreadable(f'"{name}" is given more than once')
        if given and (given[0].doubtful or given[0].name != name):
            raise Unreadable(f'"{name}" must be spelled exactly so, and written plainly in UTF-8')
        return given[0] if given else None

    def get(self, dotted: str) -> Any:
        """Returns the value at a name such as `sql` or `params.sql`, or MISSING."""
        return self.at(dotted.split("."))

    def at(self, path: Sequence[str]) -> Any:
        first, *deeper = path
        value = found.value if (found := self.find(first, nested=bool(deeper))) else MISSING
        for name in deeper:
            value = member(value, name)
        return value

    def with_text(self, dotted: str, text: str) -> tuple[str | None, bytes | None]:
        """Returns the new query string or the new body, with another value for an argument that was given."""
        first, *deeper = dotted.split(".")
        match (found := self.find(first)) and found.source:
            case ArgumentSource.QUERY:
                return _with_pair(self._query, first, text), None
            case ArgumentSource.FORM:
                return None, _with_pair(self._body.decode(), first, text).encode()
            case ArgumentSource.JSON:
                return None, exact_json.dumps(with_member(self._document, [first, *deeper], text)).encode()
            case ArgumentSource.MULTIPART:
                whole = Multipart.parse(self._body, self._media)
                parts = (replace(part, content=text.encode()) if part.name == first else part for part in whole.parts)
                return None, bytes(replace(whole, parts=tuple(parts)))
        raise Unreadable(f'"{dotted}" must be in the query or the body')


def _in_brackets(name: str, given: list[Argument]) -> Argument | None:
    """Reads fields such as `items[0][price]` as one nested argument, as PHP, Rails and Express do."""
    outer, source = name.partition("[")[0], given[0].source
    tree: dict[str, Any] = {}
    for each in given:
        is_plain = not each.doubtful and each.source is source and (source is not ArgumentSource.JSON or "[" in name)
        if not is_plain or not each.name.startswith(outer) or not _BRACKETS.fullmatch(each.name, len(outer)):
            raise Unreadable(f'"{name}" must be spelled exactly so, and written plainly in UTF-8')
        *path, last = outer, *each.name[len(outer) + 1 : -1].split("][")
        branch = tree
        for key in path:
            if not isinstance(branch := branch.setdefault(key, {}), dict):
                raise Unreadable(f'"{name}" is given more than once')
        if last in branch or (not last and any(key[:1] != "[" for key in branch)):
            raise Unreadable(f'"{name}" is given more than once')
        branch[last or f"[{len(branch)}"] = each.value  # no key holds a bracket, so these stand for `[]`
    if name == outer:
        return Argument(source, name, _with_lists(tree[outer]))
    # Servers read `to[0]` and `to[]` alike, and some take any key for a place in a list.
    start = re.split(r"\[\d*\]", name)[0].casefold()
    alike = [each for each in given if each.name.casefold().startswith(start)]
    if [each.name for each in alike] not in ([], [name]):
        raise Unreadable(f'"{name}" must be given once, and spelled exactly so')
    return alike[0] if alike else None


def _with_lists(branch: Any) -> Any:
    if not isinstance(branch, dict):
        return branch
    if not any(key.lstrip("[").isdecimal() for key in branch):
        return {key: _with_lists(each) for key, each in branch.items()}
    if [key.lstrip("[") for key in branch] != list(map(str, range(len(branch)))):
        raise Unreadable("a list in brackets must count up from 0")  # servers differ on gaps and on order
    return list(map(_with_lists, branch.values()))


def member(value: Any, name: str) -> Any:
    if not isinstance(value, dict):
        return MISSING
    if [key for key, _ in exact_json.pairs_of(value) if key.casefold() == name.casefold()] not in ([], [name]):
        raise Unreadable(f'"{name}" must be given once, and spelled exactly so')
    return value.get(name, MISSING)


def refuse_twins(value: Any, schema: Any = None, read: Collection[str] = (), depth: int = 0) -> None:
    """Refuses keys, at any depth, that differ only in letter case from each other, or from one declared or `read`."""
    if depth > exact_json.MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {exact_json.MAX_DEPTH} deep")
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        declared = schema.get("properties", {})
        keys = [*(key for key, _ in exact_json.pairs_of(value)), *({*declared, *read} - value.keys())]
        if len(set(map(str.casefold, keys))) < len(keys):
            raise Unreadable("an object in it gives a key twice, or in another letter case")
        for key, item in value.items():
            refuse_twins(item, declared.get(key), read, depth + 1)
    for item in value if isinstance(value, list) else ():
        refuse_twins(item, schema.get("items"), read, depth + 1)


def _with_pair(text: str, name: str, value: str) -> str:
    pairs = ((pair.partition("=")[0], pair) for pair in text.split("&"))
    return "&".join(f"{key}={quote_plus(value)}" if unquote_plus(key) == name else pair for key, pair in pairs)


def with_member(document: dict[str, Any], names: list[str], text: str) -> dict[str, Any]:
    first, *deeper = names
    return {**document, first: with_member(document[first], deeper, text) if deeper else text}
