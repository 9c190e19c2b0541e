"""The upstream half of a WebSocket."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

import aiohttp

from pillion.call import Answer
from pillion.connectors.failures import Failures
from pillion.refusal import Refusal
from pillion.wire.headers import Headers
from pillion.wire.messages import Binary, Close, Text
from pillion.wire.stream import Chunks, Stream


class Declined(Exception):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response


async def only_upgrades(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Any other answer goes back to the agent. aiohttp would follow a redirect, and throw away an error's body."""
    response = await send(request)
    if response.status != 101:
        raise Declined(response)
    return response


def relayed(socket: aiohttp.ClientWebSocketResponse, outgoing: Stream, failures: Failures) -> Answer:
    async def outbound() -> None:
        with suppress(OSError):
            async for message in outgoing:
                if isinstance(message, Close):
                    await socket.close(code=message.code, message=message.reason.encode())
                else:
                    await socket.send_frame(
                        message, aiohttp.WSMsgType.TEXT if isinstance(message, Text) else aiohttp.WSMsgType.BINARY
                    )

    async def inbound() -> Chunks:
        sender = asyncio.create_task(_closing_after(socket, outbound()))
        try:
            while (message := await socket.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                yield Text(message.data.encode()) if isinstance(message.data, str) else Binary(message.data)
            if message.type is aiohttp.WSMsgType.CLOSE:
                yield Close.of(message.data, message.extra or "")
            elif message.type is aiohttp.WSMsgType.CLOSING or sender.done():  # the agent's side ended it
                if refusal := await sender:
                    raise refusal
            else:
                raise failures.broken("broke off the WebSocket, or sent a message over max_body")
        finally:
            sender.cancel()

    async def close() -> None:
        await socket.close(code=aiohttp.WSCloseCode.GOING_AWAY)

    headers = Headers({"sec-websocket-protocol": socket.protocol} if socket.protocol else {})
    return Answer(101, headers, Stream(inbound(), close))


async def _closing_after(socket: aiohttp.ClientWebSocketResponse, sending: Awaitable[None]) -> Refusal | None:
    try:
        await sending
    except Refusal as refusal:
        await socket.close(code=aiohttp.WSCloseCode.POLICY_VIOLATION)
        return refusal
    await socket.close(code=aiohttp.WSCloseCode.GOING_AWAY)
    return None
