"""One end of a WebSocket, as whole messages."""

import asyncio

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType

from pillion.wire.errors import TooLarge
from pillion.wire.messages import Binary, Close, Message, Text
from pillion.wire.stream import Chunks


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, we_are: ConnectionType) -> None:
        self._reader, self._writer, self._frames = reader, writer, Connection(we_are)

    async def send(self, message: bytes) -> None:
        if isinstance(message, Message) and self._frames.state is ConnectionState.OPEN:
            if isinstance(message, Close):
                await self._write(events.CloseConnection(message.code, message.reason))
            elif isinstance(message, Text):
                await self._write(events.TextMessage(message.decode()))
            else:
                await self._write(events.BytesMessage(bytes(message)))

    async def messages(self, limit: int) -> Chunks:
        """Yields a connection's messages. The last is a `Close`, unless the connection broke."""
        message = bytearray()
        while data := await self._reader.read(64 * 1024):
            self._frames.receive_data(data)
            for event in self._frames.events():
                if isinstance(event, events.Ping) and self._frames.state is ConnectionState.OPEN:
                    await self._write(event.response())
                elif isinstance(event, events.CloseConnection):
                    if self._frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
                        await self._write(event.response())
                    yield Close.of(event.code, event.reason or "")
                    return
                elif isinstance(event, events.Message):
                    message += event.data.encode() if isinstance(event.data, str) else event.data
                    if len(message) > limit:
                        raise TooLarge(limit)
                    if event.message_finished:
                        yield (Text if isinstance(event.data, str) else Binary)(message)
                        message.clear()

    async def _write(self, event: events.Event) -> None:
        if not self._writer.is_closing():
            self._writer.write(self._frames.send(event))
            await self._writer.drain()
