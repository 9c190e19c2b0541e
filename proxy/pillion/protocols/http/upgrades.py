"""The operations that leave HTTP behind: a WebSocket, and a tunnel that is not opened."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import KW_ONLY
from functools import partial
from typing import Self

from pillion.core.errors import unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.operation import Effect
from pillion.core.result import Result, ResultMask
from pillion.core.target import Channel, UrlTarget
from pillion.masking.bodies import mask_body
from pillion.masking.masker import Masker
from pillion.masking.streams.messages import Framed, MessageStream
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.models.providers import following_deltas
from pillion.wire.headers import MediaType
from pillion.wire.messages import Binary, Close, Message
from pillion.wire.stream import Chunks, Stream, with_pauses
from pillion.wire.text import as_text, is_binary
from pillion.wire.values import frozen, replace


@frozen
class WebSocketUpgrade(HttpRequest):
    _: KW_ONLY
    outgoing: Stream  # the messages that the agent will send

    is_long_lived = is_two_way = True

    @property
    def target(self) -> UrlTarget:
        return UrlTarget(self.method, self.url, Channel.WEBSOCKET)

    def masked(self, masker: Masker, max_body: int) -> Self:
        masked = super().masked(masker, max_body)
        return masked.with_inbound(lambda flow: _masked(masker, flow, max_body, "A message", " It was not sent."))

    def with_inbound(self, watch: Callable[[Stream], Chunks]) -> Self:
        return replace(self, outgoing=self.outgoing.through(watch))


@frozen
class Tunnel(HttpRequest):
    """A CONNECT. Its body is what the agent sends through the tunnel."""

    is_long_lived = is_two_way = True

    @property
    def target(self) -> UrlTarget:
        return UrlTarget(self.method, self.url, Channel.TUNNEL)

    @property
    def effect(self) -> Effect:
        return Effect.READ

    @property
    def needs_whole_body(self) -> bool:
        return False

    def refuse_overrides_in_body(self, max_body: int) -> Self:
        return self

    def with_inbound(self, watch: Callable[[Stream], Chunks]) -> Self:
        return replace(self, body=Stream.of(self.body).through(watch))


@frozen
class WebSocketMessages(Result):
    """An accepted upgrade. Each chunk of its body is one message from the upstream."""

    async def masked(self, mask: ResultMask) -> Result:
        def masked(flow: Stream) -> Chunks:
            return _masked(mask.masker, flow, mask.max_body, "The response", mask.retry_advice, sent=True)

        return replace(self, body=Stream.of(self.body).through(masked))


async def _masked(masker: Masker, flow: Stream, limit: int, what: str, advice: str, *, sent: bool = False) -> Chunks:
    """Masks each message. A binary message must hold text, because nothing else can be masked."""
    stream = MessageStream(following_deltas(masker), limit)
    with unmaskable_as_refusal(what, advice, sent=sent):
        async with aclosing(with_pauses(flow, lambda: stream.patience)) as messages:
            async for message in messages:
                ready: list[Framed] = []
                if message is None:
                    ready = stream.release()
                elif isinstance(message, Close):
                    ready = stream.flush()
                elif isinstance(message, Binary) and masker.passes_binary and is_binary(MediaType(), message):
                    ready = [*stream.release(), (None, "")]
                elif isinstance(message, Message):
                    ready = await offload_if_large(len(message), partial(stream.feed, type(message), as_text(message)))
                    ready += [] if sent else stream.release()  # an agent that sends one message waits for its answer
                for kind, text in ready:
                    yield kind(text.encode()) if kind else message or b""
                if isinstance(message, Close):
                    yield Close(message[:2] + mask_body(masker, message[2:], MediaType()))
        for kind, text in stream.flush():
            yield kind(text.encode())
