"""The upstream half of a WebSocket (RFC 6455 §4.1)."""

import asyncio
from contextlib import closing, suppress

from wsproto.connection import ConnectionType
from wsproto.utilities import generate_accept_token, generate_nonce

from pillion.connectors.connection import Connection
from pillion.connectors.failures import Failures
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.protocols.http.upgrades import WebSocketMessages
from pillion.wire.errors import TooLarge
from pillion.wire.headers import Headers
from pillion.wire.messages import GOING_AWAY, POLICY_VIOLATION, Close
from pillion.wire.stream import Chunks, Stream
from pillion.wire.websockets import Peer

_GOODBYE_SECONDS = 1


class Handshake:
    def __init__(self) -> None:
        self._key = generate_nonce()
        self.headers = {
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": self._key.decode(),
        }

    def relayed(self, connection: Connection, outgoing: Stream, limit: int, failures: Failures) -> Result:
        said = Headers(connection.headers)
        is_accepted = said.get("sec-websocket-accept") == generate_accept_token(self._key).decode()
        if (
            not is_accepted
            or said.get("upgrade", "").lower() != "websocket"
            or "upgrade" not in said.get("connection", "").lower()
        ):
            raise failures.broken("answered 101, and is no WebSocket server")
        link = connection.link
        upstream = Peer(link.reader, link.writer, ConnectionType.CLIENT)
        refusals: list[Refusal] = []  # of a message from the agent

        async def leave(code: int) -> None:
            with closing(link), suppress(OSError):
                await asyncio.wait_for(upstream.send(Close.of(code)), _GOODBYE_SECONDS)

        async def outbound() -> None:
            try:
                with suppress(OSError):
                    async for message in outgoing:
                        await upstream.send(message)
            except Refusal as refusal:
                refusals.append(refusal)
            await leave(POLICY_VIOLATION if refusals else GOING_AWAY)

        async def inbound() -> Chunks:
            sender, message = asyncio.create_task(outbound()), b""
            try:
                with suppress(OSError, TooLarge):
                    async for message in upstream.messages(limit):
                        if not refusals:
                            yield message
                if refusals:
                    raise refusals[0]
                if not sender.done() and not isinstance(message, Close):
                    raise failures.broken("broke off the WebSocket, or sent a message over max_body")
            finally:
                sender.cancel()

        headers = Headers({name: said[name] for name in ["sec-websocket-protocol"] if name in said})
        return WebSocketMessages(101, headers, Stream(inbound(), lambda: leave(GOING_AWAY)))
