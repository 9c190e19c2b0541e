"""One HTTP/1.1 connection to an upstream, read by llhttp. It carries one exchange at a time, and repeats nothing.

It is used again only if its last request went out whole before the response began, and the response ended exactly where
the bytes did: anything left over would be taken for the next agent's response.
"""

import asyncio
import time

import httptools

from pillion.connectors.dialer import UpstreamSocket
from pillion.wire.stream import Body, Stream

MAX_HEAD = 64 * 1024
PIECE = 64 * 1024


class Broken(Exception):
    pass


class Connection(asyncio.Protocol):
    was_not_processed = False  # HTTP/1.1 has no way to say so
    trailers = None

    def __init__(self, link: UpstreamSocket) -> None:
        self.link = link
        self.is_open = not (link.reader.at_eof() or link.writer.is_closing())
        self.idle_since = time.monotonic()
        self._transport: asyncio.Transport = link.writer.transport  # type: ignore[assignment]
        self._stream_protocol: asyncio.Protocol = self._transport.get_protocol()  # type: ignore[assignment]
        self._transport.set_protocol(self)
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        # Old devices send both. Pillion frames the response anew, so no agent can read it otherwise.
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        self._writable = asyncio.Event()
        self._writable.set()
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._upload: asyncio.Task[None] | None = None
        self._reset("")
        self.has_ended = True

    def _reset(self, method: str) -> None:
        self.status = self._unparsed = self._buffered = 0
        self.headers: list[tuple[str, str]] = []
        self.has_ended = self.has_heard = self._keeps_alive = self._ends_with_the_connection = False
        self._method, self._patience = method, 0.0
        self._chunks: list[bytes] = []
        self._error: BaseException | None = None

    async def ask(self, method: str, head: bytes, body: Body, length: int | None, within: float) -> None:
        """Sends a request, and waits for its response's head. A body without a `length` goes in chunks."""
        self._reset(method)
        if isinstance(body, bytes) and len(body) <= PIECE:
            # The calls of one turn of the loop are all judged first, and then all sent, which measures faster.
            self._loop.call_soon(self._write_if_open, head + body)
        else:
            self._transport.write(head)
            self._upload = self._loop.create_task(self._send(body, length, within))
        await self._news(within)
        if not self.status:
            raise self._error or Broken

    async def read(self, within: float) -> bytes:
        """Returns the part of the body that has arrived since the last read, or nothing once it has ended."""
        while not self._chunks and not self.has_ended:
            if self._error:
                raise self._error
            await self._news(within)
        return self.take()

    def take(self) -> bytes:
        if self._buffered >= PIECE and self.is_open:
            self.link.tcp.resume_reading()
        data, self._chunks, self._buffered = b"".join(self._chunks), [], 0
        return data

    @property
    def is_reusable(self) -> bool:
        return self.is_open and self.has_ended and self._keeps_alive and not self._chunks

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()  # TLS would wait to say goodbye
        if self._upload:
            self._upload.cancel()

    def _write_if_open(self, data: bytes) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.write(data)

    async def _news(self, within: float) -> None:
        """Waits for more of the response. The timeout does not run while the request is still being sent."""
        self._waiter, self._patience = self._loop.create_future(), within
        self._timer = None if self._upload else self._loop.call_later(within, self._fail, TimeoutError())
        try:
            await self._waiter
        finally:
            self._waiter = None
            if self._timer:
                self._timer.cancel()

    async def _send(self, body: Body, length: int | None, within: float) -> None:
        try:
            async for chunk in Stream.of(body):
                if length is not None and (length := length - len(chunk)) < 0:
                    raise Broken
                for piece in (chunk[start : start + PIECE] for start in range(0, len(chunk), PIECE)):
                    await asyncio.sleep(
                        0
                    )  # RFC 9112 §9.5: an early response is lost if a write fails before it is read
                    async with asyncio.timeout(within):
                        await self._writable.wait()
                    if not self.is_open:
                        return
                    self._transport.write(b"%x\r\n%s\r\n" % (len(piece), piece) if length is None else piece)
            if length:
                raise Broken
            if length is None and self.is_open:
                self._transport.write(b"0\r\n\r\n")
        except Exception as error:
            self._fail(error)
            return
        self._upload = None
        if self._waiter:
            self._timer = self._loop.call_later(self._patience, self._fail, TimeoutError())

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.close()
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # What the transport calls:

    def data_received(self, data: bytes) -> None:
        if self.has_ended:
            self.close()
            return
        self.has_heard = True
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:  # the link's streams take over again
            self._transport.set_protocol(self._stream_protocol)
            self._stream_protocol.data_received(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._fail(Broken())
        if self._unparsed > MAX_HEAD:
            self._fail(Broken())
        elif self._buffered >= PIECE and self.is_open and not self.has_ended:
            self.link.tcp.pause_reading()  # a paused TLS reads on, and drops what it holds when the upstream leaves
        if self.status:
            self._wake()

    def eof_received(self) -> None:
        self.has_ended |= self._ends_with_the_connection and not self._error
        self._fail(Broken())

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._fail(Broken())
        else:  # many servers end TLS without its goodbye
            self.eof_received()
        del self._parser  # which holds this in turn, and with it the buffers of TLS

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # What the parser calls:

    def on_message_begin(self) -> None:
        if self.status:
            raise Broken

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # trailers go no further
            self.headers.append((name.decode(), value.decode(errors="surrogateescape").rstrip(" \t")))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200 and status != 101:
            self.headers = []
            return
        size, length, codings = 0, None, []
        for name, value in self.headers:
            size += len(name) + len(value)
            if (name := name.lower()) == "content-length":
                length = value
            elif name == "transfer-encoding":
                codings.append(value.lower())
        if size > MAX_HEAD or codings not in ([], ["chunked"]):
            raise Broken
        self.status, self._unparsed = status, 0
        self._ends_with_the_connection = length is None and not codings
        self._keeps_alive = self._parser.should_keep_alive() and status != 101 and not self._upload
        if self._method == "HEAD":  # the parser cannot be told so, and would wait for a body
            self.has_ended, self._keeps_alive = True, False
        elif status in (204, 304) and (codings or length not in (None, "0")):  # some servers do send that body
            self._keeps_alive = False

    def on_body(self, body: bytes) -> None:
        if not self.status:
            raise Broken
        if not self.has_ended:
            self._chunks.append(body)
            self._buffered, self._unparsed = self._buffered + len(body), 0

    def on_message_complete(self) -> None:
        self.has_ended = bool(self.status)
