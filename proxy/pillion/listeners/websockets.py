"""The agent's half of a WebSocket. The upgrade is judged as a GET, and its messages pass that rule's masks."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing, closing, suppress
from dataclasses import replace

from wsproto.connection import ConnectionType
from wsproto.utilities import LocalProtocolError, generate_accept_token

from pillion.call import Answer, Call
from pillion.listeners.protocol import Exchange
from pillion.listeners.replies import raw_head, reply
from pillion.listeners.watching import RuleWatch
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire.errors import TooLarge
from pillion.wire.headers import edited
from pillion.wire.messages import FAILED, POLICY_VIOLATION, Close
from pillion.wire.stream import Chunks, Stream, discard
from pillion.wire.websockets import Peer


class WebSocket:
    def __init__(self, exchange: Exchange, call: Call, pipeline: Pipeline) -> None:
        self._exchange = exchange
        self._watch = RuleWatch(call, pipeline)
        self._limit = pipeline.policy.config.max_body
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
        return await reply(self._exchange, self.call, settled, self._watch, direct=direct)

    async def _relay(self, answer: Answer) -> None:
        assert isinstance(answer.body, Stream)
        reader, writer = self._exchange.connection.take_over()
        self._agent = Peer(reader, writer, ConnectionType.SERVER)
        accepted = {
            "upgrade": "websocket",
            "connection": "Upgrade",
            "sec-websocket-accept": generate_accept_token(self._key).decode(),
        }
        switching = replace(answer, headers=edited(answer.headers, put=accepted))
        with closing(writer), suppress(OSError, RuntimeError, LocalProtocolError):
            writer.write(raw_head(switching, self.call, "Switching Protocols"))
            try:
                async with aclosing(self._watch.checked(answer.body)) as messages:
                    async for message in messages:
                        await self._agent.send(message)
            except Refusal as refusal:
                code = FAILED if refusal.blames_upstream else POLICY_VIOLATION
                await self._agent.send(Close.of(code, f"{refusal.code}: {refusal.detail}"))

    async def _from_agent(self) -> Chunks:
        try:
            async for message in self._agent.messages(self._limit):
                if not isinstance(message, Close):
                    self._watch.check()
                yield message
        except TooLarge:
            raise Refusal(Code.TOO_LARGE, f"A message takes at most {self._limit:,} bytes (max_body).") from None
