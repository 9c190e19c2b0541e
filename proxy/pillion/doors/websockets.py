"""The agent's half of a WebSocket. The upgrade is judged as a GET, and its messages pass that rule's masks."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing, closing, suppress
from dataclasses import replace

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.utilities import LocalProtocolError, generate_accept_token

from pillion.call import Answer, Call
from pillion.doors.protocol import Exchange
from pillion.doors.replies import raw_head, reply
from pillion.doors.watching import RuleWatch
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire.headers import edited
from pillion.wire.messages import Binary, Close, Message, Text
from pillion.wire.stream import Chunks, Stream, discard

_POLICY_VIOLATION, _FAILED = 1008, 1011


class WebSocket:
    def __init__(self, exchange: Exchange, call: Call, pipeline: Pipeline) -> None:
        self._exchange = exchange
        self._watch = RuleWatch(call, pipeline)
        self._limit = pipeline.policy.config.max_body
        self._frames = Connection(ConnectionType.SERVER)
        self._key = call.headers.get("sec-websocket-key", "").encode()
        own = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")
        self.call = replace(call, headers=edited(call.headers, drop=own), messages=Stream(self._from_agent()))
        self.call.trail.notes["websocket"] = True

    async def serve(self, outcome: Awaitable[Answer], *, direct: bool = False) -> None:
        settled = asyncio.ensure_future(outcome)
        with suppress(Refusal):
            if (answer := await settled).status == 101:
                try:
                    return await self._relay(answer)
                finally:
                    await discard(answer.body)
        return await reply(self._exchange, self.call, settled, direct=direct)

    async def _relay(self, answer: Answer) -> None:
        assert isinstance(answer.body, Stream)
        self._reader, self._writer = self._exchange.connection.take_over()
        accepted = {
            "upgrade": "websocket",
            "connection": "Upgrade",
            "sec-websocket-accept": generate_accept_token(self._key).decode(),
        }
        with closing(self._writer), suppress(OSError, RuntimeError, LocalProtocolError):
            self._writer.write(
                raw_head(
                    replace(answer, headers=edited(answer.headers, put=accepted)), self.call, "Switching Protocols"
                )
            )
            try:
                async with aclosing(self._watch.checked(answer.body)) as messages:
                    async for message in messages:
                        await self._send(message)
            except Refusal as refusal:
                await self._send(
                    Close.of(
                        _FAILED if refusal.blames_upstream else _POLICY_VIOLATION, f"{refusal.code}: {refusal.detail}"
                    )
                )

    async def _send(self, message: bytes) -> None:
        if isinstance(message, Message) and self._frames.state is ConnectionState.OPEN:
            if isinstance(message, Close):
                await self._write(events.CloseConnection(message.code, message.reason))
            elif isinstance(message, Text):
                await self._write(events.TextMessage(message.decode()))
            else:
                await self._write(events.BytesMessage(bytes(message)))

    async def _write(self, event: events.Event) -> None:
        if not self._writer.is_closing():
            self._writer.write(self._frames.send(event))
            await self._writer.drain()

    async def _from_agent(self) -> Chunks:
        message, limit = bytearray(), self._limit
        while data := await self._reader.read(64 * 1024):
            self._frames.receive_data(data)
            for event in self._frames.events():
                if isinstance(event, events.Ping):
                    await self._write(event.response())
                elif isinstance(event, events.CloseConnection):
                    if self._frames.state is not ConnectionState.CLOSED:
                        await self._write(event.response())
                    yield Close.of(event.code, event.reason or "")
                    return
                elif isinstance(event, events.Message):
                    message += event.data.encode() if isinstance(event.data, str) else event.data
                    if len(message) > limit:
                        raise Refusal(Code.TOO_LARGE, f"A message takes at most {limit:,} bytes (max_body).")
                    if event.message_finished:
                        self._watch.check()
                        yield (Text if isinstance(event.data, str) else Binary)(message)
                        message.clear()
