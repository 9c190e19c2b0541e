"""Requests to an upstream over HTTP/2. Each has the interface of an HTTP/1.1 `Connection`, and repeats nothing."""

import asyncio
from contextlib import suppress

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from pillion.connectors.dialer import UpstreamSocket
from pillion.connectors.http2.session import MAX_STREAMS, Http2Stream, Session, Unprocessed
from pillion.protocols.http.request import HttpRequest
from pillion.wire.headers import Headers, edited, end_to_end
from pillion.wire.stream import Body, Stream

_WINDOW = 512 * 1024


class ClientSession(Session):
    def __init__(self, link: UpstreamSocket) -> None:
        super().__init__(is_client=True, window=_WINDOW)
        self._link, self._has_settings = link, False  # its streams would close the socket if they were collected
        link.writer.transport.set_protocol(self)
        self.connection_made(link.writer.transport)
        self.data_received(bytes(link.reader._buffer))  # type: ignore[attr-defined]  # a server may speak first
        if link.reader.at_eof():
            self.close()

    async def is_answered(self, within: float) -> bool:
        """Waits for the server's settings, which show that it speaks HTTP/2."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while self.is_open and not self._has_settings:
                    self.has_room.clear()
                    await self.has_room.wait()
        return self.is_open and self._has_settings

    @property
    def has_a_free_stream(self) -> bool:
        return self.takes_streams and len(self.streams) < min(
            MAX_STREAMS, self.h2.remote_settings.max_concurrent_streams
        )

    def handle(self, event: events.Event) -> None:
        self._has_settings = self._has_settings or isinstance(event, events.RemoteSettingsChanged)
        if isinstance(event, events.ConnectionTerminated):
            self.takes_streams = False
            for stream in (each for each in list(self.streams.values()) if each.id > (event.last_stream_id or 0)):
                stream.fail(Unprocessed())
            self.stream_closed()
        super().handle(event)


class Http2Exchange:
    def __init__(self, session: ClientSession) -> None:
        """Takes a stream of the session. `ask` must follow before anything else is awaited."""
        self._stream = stream = Http2Stream(session, session.h2.get_next_available_stream_id())
        session.streams[stream.id] = stream
        session.takes_streams = stream.id < 2**30
        self._upload: asyncio.Task[None] | None = None

    @property
    def status(self) -> int:
        status = dict(self._stream.head).get(b":status", b"")
        return int(status) if status.isdigit() and len(status) == 3 else 0

    @property
    def headers(self) -> list[tuple[str, str]]:
        return _as_text(self._stream.head)

    @property
    def has_ended(self) -> bool:
        return self._stream.has_ended

    @property
    def has_heard(self) -> bool:
        return bool(self._stream.head)

    @property
    def was_not_processed(self) -> bool:
        return isinstance(self._stream.error, Unprocessed)

    def trailers(self) -> Headers:
        return end_to_end(_as_text(self._stream.trailers))

    async def ask(self, call: HttpRequest, length: int | None, within: float) -> None:
        url = call.url
        fields = [(":method", call.method), (":scheme", url.scheme), (":authority", url.authority)]
        fields += [(":path", url.path if url.query is None else f"{url.path}?{url.query}"), ("te", "trailers")]
        fields += edited(call.headers, drop=["content-length", "te"]).items()
        is_declared = length is not None and (length or "content-length" in call.headers)
        fields += [("content-length", str(length))] if is_declared else []
        self._stream.send_head(
            [(name.encode(), text.encode(errors="surrogateescape")) for name, text in fields], end=not call.body
        )
        if call.body:
            self._upload = asyncio.create_task(self._send(call.body, within))
        while not self._stream.head:
            await self._news(within)

    async def read(self, within: float) -> bytes:
        while not (self._stream.received or self.has_ended):
            await self._news(within)
        return self.take()

    def take(self) -> bytes:
        return self._stream.take()

    def close(self) -> None:
        if self._upload:
            self._upload.cancel()
        self._stream.close()

    async def _news(self, within: float) -> None:
        """Waits for more of the response. The timeout does not run while the request is still being sent."""
        if self._stream.error:
            raise self._stream.error
        self._stream.news.clear()
        async with asyncio.timeout(None if self._upload else within):
            await self._stream.news.wait()

    async def _send(self, body: Body, within: float) -> None:
        try:
            if isinstance(body, Stream):
                async for chunk in body:
                    await self._stream.send_data(chunk, within)
            await self._stream.send_data(body if isinstance(body, bytes) else b"", within, end=True)
        except Exception as error:
            self._stream.fail(error)
            if not self.has_ended:  # at once, or the upstream could take what it has for the whole
                with suppress(H2Error):
                    self._stream.session.h2.reset_stream(self._stream.id, ErrorCodes.CANCEL)
                self._stream.session.flush()
        self._upload = None
        self._stream.news.set()


def _as_text(fields: list[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in fields if name[:1] != b":"]
