"""Reads and writes the protocol's messages. Whatever is malformed raises `Unreadable`."""

import asyncio
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

from pillion.wire.errors import TooLarge, Unreadable

_HEAD, _COLUMN = struct.Struct(">cI"), struct.Struct(">IhIhih")
_NULL = b"\xff\xff\xff\xff"


def message(kind: bytes, *parts: bytes | str) -> bytes:
    """Frames a message. Each `str` is written as a string that ends in NUL."""
    body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return _HEAD.pack(kind, len(body) + 4) + body


def report(kind: bytes, severity: str, sqlstate: str, text: str) -> bytes:
    """Makes an error (`E`) or a notice (`N`)."""
    return message(kind, f"S{severity}", f"V{severity}", f"C{sqlstate}", "M" + text.replace("\0", ""), "")


def fields_of(body: bytes) -> dict[str, str]:
    return {part[:1]: part[1:] for part in body.decode(errors="replace").split("\0") if part}


def split(data: bytes) -> tuple[list[tuple[bytes, bytes]], int]:
    """Returns the kind and the body of each whole message, and how many bytes they take."""
    found, position = [], 0
    while position + _HEAD.size <= len(data):
        kind, length = _HEAD.unpack_from(data, position)
        if length < 4:
            raise Unreadable("a message's length is impossible")
        if (end := position + 1 + length) > len(data):
            break
        found.append((kind, data[position + _HEAD.size : end]))
        position = end
    return found, position


class Inbox:
    """The messages that arrive on a connection."""

    def __init__(self, reader: asyncio.StreamReader, limit: int) -> None:
        self._reader, self.limit, self._rest = reader, limit, b""
        self.waiting: list[tuple[bytes, bytes]] = []  # the next one last

    async def take(self) -> tuple[bytes, bytes]:
        """Raises `EOFError` when the connection has ended."""
        while not self.waiting:
            length = int.from_bytes(self._rest[1:5]) if len(self._rest) >= _HEAD.size else 0
            if length > self.limit:
                raise TooLarge(self.limit)
            missing = length + 1 - len(self._rest) if length else 0
            if not (data := await (self._reader.readexactly(missing) if missing else self._reader.read(65536))):
                raise EOFError
            found, size = split(data := self._rest + data)
            self.waiting, self._rest = found[::-1], data[size:]
        return self.waiting.pop()


class Body:
    """Reads a message's body from its start."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise Unreadable("a message ends too soon")
        self._position += size
        return self._data[self._position - size : self._position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), signed=size == 4)

    def text(self) -> str:
        try:
            return self.take(self._data.index(0, self._position) + 1 - self._position)[:-1].decode()
        except ValueError:
            raise Unreadable("a string is not UTF-8, or does not end") from None

    def values(self) -> list[bytes | None]:
        return [None if (size := self.number(4)) == -1 else self.take(size) for _ in range(self.number(2))]

    def formats(self) -> list[int]:
        return [self.number(2) for _ in range(self.number(2))]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)


def data_row(values: Sequence[bytes | None]) -> bytes:
    cells = (_NULL if value is None else len(value).to_bytes(4) + value for value in values)
    return message(b"D", len(values).to_bytes(2), *cells)


class ColumnType(NamedTuple):
    name: str
    oid: int
    is_binary: bool


def columns_in(description: bytes) -> list[ColumnType]:
    body = Body(description)
    named = ((body.text(), _COLUMN.unpack(body.take(_COLUMN.size))) for _ in range(body.number(2)))
    return [ColumnType(name, numbers[2], bool(numbers[5])) for name, numbers in named]


class Binding(NamedTuple):
    """The parameters and formats of a Bind, as the client wrote them."""

    written: bytes = bytes(6)
    parameters: Sequence[bytes | None] = ()

    @classmethod
    def read(cls, written: bytes) -> Self:
        body = Body(written)
        _, values, _ = body.formats(), body.values(), body.formats()
        return cls(written, values)
