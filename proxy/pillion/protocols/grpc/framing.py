"""Splits a gRPC body into its messages, and joins them again."""

from collections.abc import Iterable, Iterator

from pillion.wire.codings import decoded
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Body, Chunks, Stream

_PREFIX = 5


def framed(messages: Iterable[bytes]) -> bytes:
    return b"".join(b"\0" + len(each).to_bytes(4) + each for each in messages)


class Unframer:
    def __init__(self, headers: Headers, limit: int) -> None:
        self._coding, self._limit = Headers({"content-encoding": headers.get("grpc-encoding", "none")}), limit
        self._rest = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yields the messages that are now whole, uncompressed."""
        rest = self._rest
        rest += data
        while len(rest) >= _PREFIX:
            if (size := int.from_bytes(rest[1:_PREFIX])) > self._limit:
                raise TooLarge(self._limit)
            if len(rest) < _PREFIX + size:
                return
            is_compressed, message = rest[0], bytes(rest[_PREFIX : _PREFIX + size])
            del rest[: _PREFIX + size]
            yield decoded(self._coding, message, self._limit) if is_compressed else message

    def finish(self) -> None:
        if self._rest:
            raise Unreadable("its last message is cut short")


async def messages_of(body: Body, headers: Headers, limit: int) -> Chunks:
    unframer = Unframer(headers, limit)
    async for chunk in Stream.of(body):
        for message in unframer.feed(chunk):
            yield message
    unframer.finish()
