"""Reads the objects of a pack: who a commit's parents are, and which files differ between two trees."""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from pillion.wire.errors import TooLarge, Unreadable

COMMIT, TREE, BLOB, TAG, _BY_OFFSET, _BY_ID = 1, 2, 3, 4, 6, 7
_KINDS = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
_MAX_OBJECTS, _MAX_ENTRIES = 100_000, 1_000_000
_STEP = 4096
# git takes a commit's parents only from the lines right after its tree.
_COMMIT = re.compile(rb"tree ([0-9a-f]+)\n((?:parent [0-9a-f]+\n)*)(?:author ([^<\n]*))?")


class GitObject(NamedTuple):
    kind: int
    data: bytes


Objects = Mapping[str, GitObject]


class Commit(NamedTuple):
    tree: str
    parents: list[str]
    author: str
    message: str


def commit_in(objects: Objects, name: str) -> Commit | None:
    if not ((found := objects.get(name)) and found.kind == COMMIT and (head := _COMMIT.match(found.data))):
        return None
    author, message = (
        each.decode(errors="replace").strip() for each in (head[3] or b"", found.data.partition(b"\n\n")[2])
    )
    return Commit(head[1].decode(), head[2].decode().split()[1::2], author, message)


class _Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        if len(taken := self.data[self.position : self.position + size]) < size:
            raise Unreadable("its pack is cut short")
        self.position += size
        return taken

    def varint(self) -> list[int]:
        """Takes the seven-bit groups of a number."""
        groups = [self.take(1)[0]]
        while groups[-1] & 0x80 and len(groups) < 10:
            groups.append(self.take(1)[0])
        return [each & 0x7F for each in groups]

    def inflate(self, size: int) -> bytes:
        inflater, data = zlib.decompressobj(), bytearray()
        while not inflater.eof and len(data) <= size:
            piece = self.take(max(min(_STEP + size // 8, len(self.data) - self.position), 1))
            data += inflater.decompress(piece, size + 1 - len(data))
        if len(data) != size:
            raise Unreadable("an object in its pack is not of its stated size")
        self.position -= len(inflater.unused_data)
        return bytes(data)


def _number(groups: list[int]) -> int:
    return sum(each << 7 * index for index, each in enumerate(groups))


def unpack(pack: bytes, id_length: int, limit: int) -> dict[str, GitObject]:
    """Expands a pack to at most `limit` bytes. `id_length` is that of an object's id in hex."""
    cursor, algorithm, room = _Cursor(pack), "sha1" if id_length == 40 else "sha256", [limit]
    if (
        cursor.take(8) not in (b"PACK\0\0\0\2", b"PACK\0\0\0\3")
        or (count := int.from_bytes(cursor.take(4))) > _MAX_OBJECTS
    ):
        raise Unreadable(f"it holds no pack, or more than {_MAX_OBJECTS:,} objects")

    def spend(size: int) -> int:
        room[0] -= size
        if room[0] < 0:
            raise TooLarge(limit)
        return size

    whole, deltas = list[tuple[int, GitObject]](), defaultdict[int | str, list[tuple[int, bytes]]](list)
    try:
        for _ in range(count):
            offset, (first, *more) = cursor.position, cursor.varint()
            kind, size = first >> 4, spend(first & 15 | _number(more) << 4)
            if kind in _KINDS:
                whole.append((offset, GitObject(kind, cursor.inflate(size))))
            elif kind in (_BY_OFFSET, _BY_ID):
                base = cursor.take(id_length // 2).hex() if kind == _BY_ID else offset - _distance(cursor.varint())
                deltas[base].append((offset, cursor.inflate(size)))
            else:
                raise Unreadable("its pack has an object of no known type")
    except zlib.error:
        raise Unreadable("its pack is damaged") from None
    objects = {}
    for offset, found in whole:  # which grows, as each object is the base of others
        name = hashlib.new(algorithm, b"%s %d\0%s" % (_KINDS[found.kind], len(found.data), found.data)).hexdigest()
        objects[name] = found
        for at, delta in *deltas.pop(offset, ()), *deltas.pop(name, ()):
            whole.append((at, GitObject(found.kind, _patched(found.data, delta, spend))))
    if deltas:
        raise Unreadable("its pack rests on objects that it does not hold; push with --no-thin")
    return objects


def _distance(groups: list[int]) -> int:
    return reduce(lambda total, each: (total + 1) << 7 | each, groups)


def _patched(base: bytes, delta: bytes, spend: Callable[[int], int]) -> bytes:
    cursor, result = _Cursor(delta), bytearray()
    base_size, size = _number(cursor.varint()), spend(_number(cursor.varint()))
    while cursor.position < len(delta) and len(result) <= size:
        if (command := cursor.take(1)[0]) & 0x80:
            fields = bytes(cursor.take(1)[0] if command & 1 << bit else 0 for bit in range(7))
            start, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little") or 0x10000
            result += base[start : start + length]
        else:
            result += cursor.take(command)
    if (base_size, size) != (len(base), len(result)):
        raise Unreadable("a delta in its pack does not fit its base")
    return bytes(result)


class FileChange(NamedTuple):
    path: str
    old: str | None  # the ids of its content
    new: str | None


class TreeDiff:
    """Compares trees, up to a total number of entries: a few small trees can name each other billions of times."""

    def __init__(self, objects: Objects, id_length: int) -> None:
        self._objects, self._room = objects, _MAX_ENTRIES
        self._entry = re.compile(rb"([0-7]{1,7}) ([^\0]+)\0(.{%d})" % (id_length // 2), re.DOTALL)
        self.is_complete = True  # until it meets a tree that it does not have

    def between(self, old: str | None, new: str | None) -> Iterator[FileChange]:
        pending = [("", old, new)]
        while pending:
            folder, *trees = pending.pop()
            before, after = map(self._entries, trees)
            for name in sorted(before.keys() | after.keys()):
                if (pair := (before.get(name), after.get(name)))[0] != pair[1]:
                    inner, files = (
                        [it[1] if it and it[0].endswith(b"40000") == wanted else None for it in pair]
                        for wanted in (True, False)
                    )
                    self._room -= len(path := folder + name.decode(errors="replace")) // 64
                    pending += [(f"{path}/", inner[0], inner[1])] if any(inner) else []
                    yield from [FileChange(path, *files)] if any(files) else []

    def _entries(self, tree: str | None) -> dict[bytes, tuple[bytes, str]]:
        found = self._objects.get(tree or "")
        self.is_complete = self.is_complete and bool(found or not tree)
        entries, position = dict[bytes, tuple[bytes, str]](), 0
        while found and (entry := self._entry.match(found.data, position)):
            if entry[2] in entries:
                raise Unreadable("one of its trees has a name twice")
            entries[entry[2]], position = (entry[1], entry[3].hex()), entry.end()
        if found and (found.kind != TREE or position < len(found.data)):
            raise Unreadable("one of its trees is not valid")
        if (room := self._room - len(entries) - 1) < 0:
            raise Unreadable(f"its trees have more than {_MAX_ENTRIES:,} entries")
        self._room = room
        return entries
