"""Undoes Content-Encoding in bounded steps, so that a small body cannot expand into a large one unseen."""

import asyncio
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Protocol

import brotli

from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import Headers, edited
from pillion.wire.stream import MEDIUM_BYTES, SMALL_BYTES, Chunks, Stream, make_room

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STEP = 64 * 1024
_MAX_LAYERS = 3
_ZSTD_WINDOW_LOG = 23  # RFC 9659: 8 MB


class _Layer(Protocol):
    @property
    def complete(self) -> bool: ...

    def feed(self, data: bytes) -> Iterator[bytes]: ...


class _Zlib:
    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # takes a gzip or a zlib header
        self._fresh = True

    @property
    def complete(self) -> bool:
        return self._inflater.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._fresh and data[0] != 0x1F and data[0] & 0x0F != 8:  # RFC 9110 §8.4.1.2: some omit the header
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._fresh = False
        piece = b""
        while data or (len(piece) == _STEP and not self.complete):
            if self.complete:  # a further gzip member
                self._inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
            yield (piece := self._inflater.decompress(data, _STEP))
            data = self._inflater.unused_data if self.complete else self._inflater.unconsumed_tail


class _Brotli:
    def __init__(self) -> None:
        self._inflater = brotli.Decompressor()

    @property
    def complete(self) -> bool:
        return bool(self._inflater.is_finished())

    def feed(self, data: bytes) -> Iterator[bytes]:
        while piece := self._inflater.process(data, output_buffer_limit=_STEP):
            yield piece
            data = b""


class _Zstd:
    def __init__(self) -> None:
        self._start_frame()

    def _start_frame(self) -> None:
        self._inflater = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG})

    @property
    def complete(self) -> bool:
        return self._inflater.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not (self.complete or self._inflater.needs_input):
            if self.complete:
                self._start_frame()
            yield self._inflater.decompress(data, _STEP)
            data = self._inflater.unused_data if self.complete else b""


class _AwsChunks:
    """The framing in which AWS's SDKs upload: sizes and signatures between the chunks, and a checksum after them."""

    def __init__(self) -> None:
        self.complete, self._line, self._left = False, b"", 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        at = 0
        while at < len(data) and not self.complete:
            if self._left:
                yield (piece := data[at : at + self._left])
                at, self._left = at + len(piece), self._left - len(piece)
                continue
            end = data.find(b"\n", at) + 1 or len(data)
            self._line, at = self._line + data[at:end], end
            if size := re.fullmatch(rb"([0-9a-fA-F]{1,12})(?:;[ -~]*)?\r\n", self._line):
                self._left, self.complete = int(size[1], 16), not int(size[1], 16)
            elif self._line != b"\r\n" and (self._line.endswith(b"\n") or len(self._line) > 1024):
                raise Unreadable("it is not aws-chunked, as its Content-Encoding says")
            self._line = b"" if self._line.endswith(b"\n") else self._line


_LAYERS: dict[str, Callable[[], _Layer]] = {
    "aws-chunked": _AwsChunks,
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": _Zlib,
    "br": _Brotli,
    "zstd": _Zstd,
}


def _names(values: Iterable[str]) -> list[str]:
    names = (name.partition(";")[0].strip().lower() for value in values for name in value.split(","))
    return [name for name in names if name not in ("", "identity")]


class _Decoder:
    def __init__(self, headers: Headers) -> None:
        names = _names(headers.getall("content-encoding"))
        if len(names) > _MAX_LAYERS or not _LAYERS.keys() >= set(names):
            raise Unreadable("its Content-Encoding is not gzip, deflate, br or zstd")
        self._layers = [_LAYERS[name]() for name in reversed(names)]
        self._fed = self._between_layers = 0

    def feed(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        self._fed += 0 if depth else len(data) * _MAX_LAYERS
        if depth == len(self._layers):
            yield data
            return
        try:
            for start in range(0, len(data), _STEP):
                for piece in self._layers[depth].feed(data[start : start + _STEP]):
                    self._between_layers += len(piece) * (depth + 1 < len(self._layers))
                    if self._between_layers > self._fed + MEDIUM_BYTES:  # it could be work that yields nothing
                        raise Unreadable("its inner Content-Encoding is itself compressed too well")
                    yield from self.feed(piece, depth + 1)
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise Unreadable("it is not compressed as its Content-Encoding says") from None

    def finish(self) -> None:
        if not all(layer.complete for layer in self._layers):
            raise Unreadable("its compressed data is cut short")


def decoded(headers: Headers, body: bytes, limit: int) -> bytes:
    if not body or "content-encoding" not in headers:
        return body
    decoder, whole = _Decoder(headers), bytearray()
    for piece in decoder.feed(body):
        whole += piece
        if len(whole) > limit:
            raise TooLarge(limit)
    decoder.finish()
    return bytes(whole)


def decoded_size(headers: Headers, body: bytes) -> int:
    """Tells quickly what a body expands to. Past a medium size, it only tells that it is larger."""
    if "content-encoding" not in headers or len(body) > MEDIUM_BYTES:
        return len(body)
    size = 0
    with suppress(Unreadable):
        for piece in _Decoder(headers).feed(body):
            if (size := size + len(piece)) > MEDIUM_BYTES:
                break
    return max(size, len(body))


async def room_to_decode(headers: Headers, body: bytes, limit: int) -> int:
    """Makes room for what a body expands to, and returns `decoded_size`."""
    if (size := decoded_size(headers, body)) > SMALL_BYTES:
        await make_room(limit if size > MEDIUM_BYTES and "content-encoding" in headers else size)
    return size


def decoded_stream(headers: Headers, body: Stream) -> Stream:
    async def pieces(chunks: Stream) -> Chunks:
        decoder, empty = _Decoder(headers), True
        async for chunk in chunks:
            empty = empty and not chunk
            for piece in decoder.feed(chunk):
                yield piece
                if len(piece) >= _STEP:  # one chunk may expand without end, and nothing after this need wait
                    await asyncio.sleep(0)
        if not empty:
            decoder.finish()

    return body.through(pieces) if "content-encoding" in headers else body


def accepting_only_readable(headers: Headers) -> Headers:
    """Returns a request's headers, changed only if they invite a coding that Pillion cannot undo."""
    if "accept-encoding" not in headers or _LAYERS.keys() >= set(_names(headers.getall("accept-encoding"))):
        return headers
    return edited(headers, put={"accept-encoding": "gzip"})
