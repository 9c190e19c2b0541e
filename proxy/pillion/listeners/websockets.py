"""The agent's half of a WebSocket. Its messages pass through the masks of the rule that allowed the upgrade."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing, closing, suppress
from dataclasses import replace

from wsproto.connection import ConnectionType
from wsproto.utilities import LocalProtocolError, generate_accept_token

from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.protocol import Http1Exchange
from pillion.listeners.replies import raw_head, reply
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.protocols.http.upgrades import WebSocketUpgrade
from pillion.wire.errors import TooLarge
from pillion.wire.headers import edited
from pillion.wire.messages import FAILED, POLICY_VIOLATION, Close
from pillion.wire.stream import Chunks, Stream, discard
from pillion.wire.websockets import Peer


class WebSocket:
    def __init__(self, exchange: Http1Exchange, call: HttpCall, pipeline: Pipeline) -> None:
        request, own = call.operation, ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")
        self._exchange, self._pipeline = exchange, pipeline
        self._limit = pipeline.policy.config.max_body
        self._key = request.headers.get("sec-websocket-key", "").encode()
        headers, outgoing = edited(request.headers, drop=own), Stream(self._from_agent())
        self.call = replace(
            call, operation=WebSocketUpgrade(method="GET", url=request.url, headers=headers, outgoing=outgoing)
        )
        self.call.audit.notes["websocket"] = True

    async def serve(self, outcome: Awaitable[Result], *, direct: bool = False) -> None:
        settled = asyncio.ensure_future(outcome)
        with suppress(Refusal):
            if (response := await settled).status == 101:
                try:
                    return await self._relay(response)
                finally:
                    await discard(response.body)
        return await reply(self._exchange, self.call, settled, self._pipeline, direct=direct)

    async def _relay(self, response: Result) -> None:
        assert isinstance(response.body, Stream)
        reader, writer = self._exchange.connection.take_over()
        self._agent = Peer(reader, writer, ConnectionType.SERVER)
        accepted = {
            "upgrade": "websocket",
            "connection": "Upgrade",
            "sec-websocket-accept": generate_accept_token(self._key).decode(),
        }
        switching = replace(response, headers=edited(response.headers, put=accepted))
        with closing(writer), suppress(OSError, RuntimeError, LocalProtocolError):
            writer.write(raw_head(switching, self.call, "Switching Protocols"))
            try:
                async with aclosing(aiter(response.body)) as messages:
                    async for message in messages:
                        await self._agent.send(message)
            except Refusal as refusal:
                code = FAILED if refusal.blames_upstream else POLICY_VIOLATION
                await self._agent.send(Close.of(code, f"{refusal.code}: {refusal.detail}"))

    async def _from_agent(self) -> Chunks:
        try:
            async for message in self._agent.messages(self._limit):
                yield message
        except TooLarge:
            raise Refusal(Code.TOO_LARGE, f"A message takes at most {self._limit:,} bytes (max_body).") from None
