"""The pkt-line framing, and the commands with which a push begins."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pillion.wire.errors import Unreadable

FLUSH = b"0000"
_COMMAND = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) (refs/[^\x00-\x20\x7f~^:?*\[\\]+)\n?")
_BAD_REF = re.compile(r"\.\.|//|/\.|/$")
MAX_REFS = 1000


def line(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def section(self) -> Iterator[bytes]:
        """Yields the lines up to the next flush, or version 2's delimiter."""
        while True:
            if not re.fullmatch(rb"[0-9a-fA-F]{4}", prefix := self.data[self.position : self.position + 4]):
                raise Unreadable("it is not in git's format")
            start, self.position = self.position + 4, self.position + max(int(prefix, 16), 4)
            if int(prefix, 16) < 4:
                return
            yield self.data[start : self.position]

    def rest(self) -> Iterator[bytes]:
        while self.position < len(self.data):
            yield from self.section()


class Command(NamedTuple):
    old: str
    new: str
    ref: str


class PushHead(NamedTuple):
    commands: list[Command]
    capabilities: list[bytes]
    options: list[str]
    pack_at: int

    @classmethod
    def parse(cls, body: bytes) -> "PushHead":
        reader, commands, capabilities = Reader(body), list[Command](), list[bytes]()
        for each in (each for each in reader.section() if not each.startswith(b"shallow ")):
            text, _, offered = each.partition(b"\0")
            capabilities += offered.split()
            if not (found := _COMMAND.fullmatch(text)) or _BAD_REF.search(ref := found[3].decode(errors="replace")):
                raise Unreadable("it is signed, or one of its commands is not valid")
            commands.append(Command(found[1].decode(), found[2].decode(), ref))
            if len(commands) > MAX_REFS:
                raise Unreadable(f"it has more than {MAX_REFS} refs")
        options = (
            [each.decode(errors="replace") for each in reader.section()] if b"push-options" in capabilities else []
        )
        return cls(commands, capabilities, options, reader.position)

    def refused(self, reason: str, explanation: str) -> bytes:
        """Writes the report with which a server declines every ref. git prints it, and exits with an error."""
        said = " ".join(reason.split()).encode(errors="replace")
        report = (
            b"".join(
                map(line, [b"unpack ok\n", *(b"ng %s %s\n" % (each.ref.encode(), said) for each in self.commands)])
            )
            + FLUSH
        )
        if not {b"side-band-64k", b"side-band"}.intersection(self.capabilities):
            return report
        pieces = (b"\1" + report[start : start + 990] for start in range(0, len(report), 990))
        return b"".join(map(line, [b"\2" + explanation[:900].encode(errors="replace") + b"\n", *pieces])) + FLUSH
