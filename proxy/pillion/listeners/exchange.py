"""What the application needs of one request and its response, over either version of HTTP."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pillion.core.caller import Credentials
from pillion.core.refusal import Refusal
from pillion.wire.headers import Headers
from pillion.wire.url import Url

IDLE_SECONDS = 75  # also the time that a client has for a request's head, and to take more of a response


@dataclass(frozen=True, slots=True)
class OpenedTunnel:
    """What a CONNECT said. It holds for every request inside."""

    origin: Url
    caller: Credentials
    server_name: str | None = None


class Exchange(Protocol):
    """The application finds it in `scope["exchange"]`. `send` and `receive` take ASGI's messages."""

    target: str
    fault: Refusal | None
    disconnected: bool
    on_hangup: Callable[[], object] | None
    trailers: Callable[[], Headers] | None  # what to send after the body, if the protocol can

    @property
    def scope(self) -> Any: ...

    @property
    def tunnel(self) -> OpenedTunnel | None: ...

    async def receive(self) -> Any: ...

    async def send(self, message: Any) -> None: ...

    def sent_at_once(self, status: int, lines: list[str], body: bytes) -> bool: ...

    def abort(self) -> None:
        """Ends the response so that no client can take it for whole."""


def is_proxied(exchange: Exchange) -> bool:
    return bool(exchange.tunnel) or not exchange.target.startswith("/")
