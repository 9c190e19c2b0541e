"""One HTTP/2 connection on h2, for either end: its streams, their flow control, and the bounds on both."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from pillion.connectors.connection import MAX_HEAD, Broken

MAX_STREAMS = 128
_MAX_UNSENT = 4 * 1024**2  # answers to pings and settings, which a peer that does not read could pile up

Fields = list[tuple[bytes, bytes]]


class _Connection(H2Connection):
    def _receive_goaway_frame(self, frame: Any) -> Any:
        """Lets the streams in progress end, as RFC 9113 §6.8 asks. h2 would refuse their frames."""
        event = events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


class Http2Stream:
    def __init__(self, session: "Session", stream_id: int) -> None:
        self.session, self.id = session, stream_id
        self.head: Fields = []
        self.trailers: Fields = []
        self.has_ended = self.has_sent_all = False
        self.error: BaseException | None = None
        self.on_failure: Callable[[], object] | None = None
        self.news = asyncio.Event()
        self.received = bytearray()

    def take(self) -> bytes:
        """Returns the data that has arrived, and only then lets the peer send more."""
        data, self.received = bytes(self.received), bytearray()
        self.session.acknowledge(self.id, len(data))
        return data

    def send_head(self, fields: Fields, *, end: bool = False) -> None:
        self._send(lambda: self.session.h2.send_headers(self.id, fields, end), end)

    async def send_data(self, data: bytes, within: float, *, end: bool = False) -> None:
        """Raises `TimeoutError` if the peer takes nothing for `within` seconds."""
        session, rest = self.session, memoryview(data)
        while rest:
            async with asyncio.timeout(within):
                while not (room := self._room()):
                    session.has_room.clear()
                    await session.has_room.wait()
            piece, rest = bytes(rest[:room]), rest[room:]
            is_last = end and not rest
            self._send(partial(session.h2.send_data, self.id, piece, is_last), is_last)
        if end and not data:
            self._send(lambda: session.h2.end_stream(self.id), end)

    def fail(self, error: BaseException) -> None:
        if not self.error:
            self.error = error
            self.news.set()
            self.session.has_room.set()
            if self.on_failure:
                self.on_failure()

    def close(self, code: ErrorCodes = ErrorCodes.CANCEL) -> None:
        """Resets the stream unless both sides have ended it, and gives its share of the window back."""
        if self.session.streams.pop(self.id, None):
            if not (self.has_ended and self.has_sent_all):
                with suppress(H2Error):
                    self.session.h2.reset_stream(self.id, code)
            self.on_failure = None
            self.fail(Broken())
            self.take()
            self.session.stream_closed()

    def _room(self) -> int:
        h2 = self.session.h2
        try:
            room = min(h2.local_flow_control_window(self.id), h2.max_outbound_frame_size)
        except H2Error:
            self.fail(Broken())
        if self.error:
            raise self.error
        return 0 if self.session.is_paused else max(room, 0)

    def _send(self, frames: Callable[[], None], ends: bool) -> None:
        try:
            if not self.error:
                frames()
        except H2Error:
            self.fail(Broken())
        if self.error:
            raise self.error
        self.has_sent_all = ends
        self.session.flush()


class Session(asyncio.Protocol):
    def __init__(self, *, is_client: bool, window: int) -> None:
        self.h2 = _Connection(H2Configuration(client_side=is_client, header_encoding=None))
        bounds = {SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS, SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD}
        bounds |= {SettingCodes.INITIAL_WINDOW_SIZE: window, SettingCodes.ENABLE_PUSH: 0}
        self.h2.local_settings = Settings(is_client, bounds)
        self.streams: dict[int, Http2Stream] = {}
        self.is_open, self.is_paused, self.takes_streams = True, False, True
        self.idle_since = time.monotonic()
        self.has_room = asyncio.Event()
        self._window = window

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(MAX_STREAMS * self._window)  # so that one stalled stream stalls no other
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = self.takes_streams = False
        for stream in list(self.streams.values()):
            stream.fail(Broken())
        self.has_room.set()

    def pause_writing(self) -> None:
        self.is_paused = True

    def resume_writing(self) -> None:
        self.is_paused = False
        self.has_room.set()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self.h2.receive_data(data):
                if self.is_open:
                    self.handle(event)
        except (H2Error, ValueError):
            self.close()
        self.flush()
        if self.is_paused and self.is_open and self.transport.get_write_buffer_size() > _MAX_UNSENT:
            self.transport.abort()

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self.has_room.set()
        stream = self.streams.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.DataReceived):
            self.acknowledge(event.stream_id, event.flow_controlled_length - len(event.data) * bool(stream))
        if not stream:
            return
        match event:
            case events.ResponseReceived():
                stream.head = list(map(_as_field, event.headers))
            case events.TrailersReceived():
                stream.trailers = list(map(_as_field, event.headers))
            case events.DataReceived():
                stream.received += event.data
            case events.StreamEnded():
                stream.has_ended = True
            case events.StreamReset():
                stream.fail(Unprocessed() if event.error_code == ErrorCodes.REFUSED_STREAM else Broken())
            case _:
                return
        stream.news.set()

    def acknowledge(self, stream_id: int, size: int) -> None:
        if size and self.is_open:
            with suppress(H2Error):
                self.h2.acknowledge_received_data(size, stream_id)
        self.flush()

    def stream_closed(self) -> None:
        self.idle_since = time.monotonic()
        if not (self.streams or self.takes_streams):
            self.close()

    def flush(self) -> None:
        if (data := self.h2.data_to_send()) and not self.transport.is_closing():
            self.transport.write(data)

    def close(self, code: ErrorCodes = ErrorCodes.NO_ERROR) -> None:
        if self.is_open:
            with suppress(H2Error):
                self.h2.close_connection(code)
            self.flush()
            self.transport.abort() if self.is_paused else self.transport.close()
            self.connection_lost(None)


class Unprocessed(Broken):
    """The peer says that it did nothing with the stream."""


def _as_field(header: Any) -> tuple[bytes, bytes]:
    return header[0], header[1]
