"""Splits a multipart body (RFC 2046 §5.1) so that joining it again gives the same bytes."""

import re
from dataclasses import dataclass

from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, parameter

MAX_PARTS = 1000
_MAX_HEAD = 8 * 1024
_PLAIN_TRANSFER = ("7bit", "8bit", "binary")


@dataclass(frozen=True, slots=True)
class Part:
    head: bytes  # from the end of the boundary up to the content, blank line included
    content: bytes

    @property
    def headers(self) -> Headers:
        lines = (line.partition(":") for line in self.head.decode(errors="replace").split("\r\n"))
        return Headers((name, value.strip()) for name, colon, value in lines if colon)

    @property
    def name(self) -> str:
        disposition = ";".join(self.headers.getall("content-disposition", ()))
        if len(re.findall(r";\s*name\b", disposition, re.IGNORECASE)) > 1:
            raise Unreadable("one of its parts has two names")
        return parameter(disposition, "name") or ""

    @property
    def is_file(self) -> bool:
        return parameter(self.headers.get("content-disposition", ""), "filename") is not None

    def with_true_length(self) -> "Part":
        return Part(
            re.sub(rb"(?i)(?<=\r\ncontent-length:) *[0-9*]+", b" %d" % len(self.content), self.head), self.content
        )

    def plain_content(self) -> bytes:
        headers = self.headers
        if "content-encoding" in headers or headers.get("content-transfer-encoding", "8bit").lower() not in (
            _PLAIN_TRANSFER
        ):
            raise Unreadable("one of its parts has an encoding of its own")
        return self.content


@dataclass(frozen=True, slots=True)
class Multipart:
    delimiter: bytes
    preamble: bytes
    parts: tuple[Part, ...]
    epilogue: bytes

    @classmethod
    def parse(cls, body: bytes, media: MediaType) -> "Multipart":
        if not media.boundary:
            raise Unreadable("its Content-Type names no boundary")
        delimiter = b"\r\n--" + media.boundary.encode(errors="surrogateescape")
        preamble, *pieces = (b"\r\n" + body).split(delimiter, MAX_PARTS + 1)
        if not pieces or not pieces[-1].startswith(b"--"):
            raise Unreadable(f"it is not multipart with a closing boundary and at most {MAX_PARTS} parts")
        if body.count(delimiter[2:]) != len(pieces):
            raise Unreadable("its boundary also stands inside a part")
        return cls(delimiter, preamble, tuple(map(_part, pieces[:-1])), pieces[-1])

    def __bytes__(self) -> bytes:
        pieces = (self.preamble, *(part.head + part.content for part in self.parts), self.epilogue)
        return self.delimiter.join(pieces)[2:]


def _part(piece: bytes) -> Part:
    head, blank, content = piece.partition(b"\r\n\r\n")
    if not blank or len(head) > _MAX_HEAD or head.count(b"\n") != head.count(b"\r\n"):
        raise Unreadable("one of its parts has malformed headers")
    return Part(head + blank, content)
