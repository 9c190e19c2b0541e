"""What an operation is aimed at, which is all that a rule's `match` looks at."""

from enum import Enum, auto

from pillion.wire.url import Url
from pillion.wire.values import frozen

Subject = tuple[str, str]  # a kind, such as "tool", and a name

# Audit records and stored fingerprints name a served capability like this, so it cannot change.
NAME_PREFIX = "pillion://invoke/"


class Channel(Enum):
    REQUEST = auto()
    WEBSOCKET = auto()
    TUNNEL = auto()
    MCP = auto()
    GRPC = auto()


@frozen
class UrlTarget:
    method: str
    url: Url
    channel: Channel = Channel.REQUEST
    subject: Subject | None = None  # on an MCP server; None for the protocol's own messages
    action_name: str | None = None  # where rules tell apart the calls to one URL by it
    is_follow_up: bool = False  # it only asks about work that an allowed call has started

    @property
    def host(self) -> str:
        return self.url.authority

    @property
    def action(self) -> str:
        """Completes the sentence "No rule lets the agent …"."""
        if self.channel is Channel.WEBSOCKET:
            return "open this WebSocket (that takes a ws:// or wss:// rule)"
        if self.action_name:
            return f"take the action {self.action_name[:80]}"
        if self.channel is Channel.GRPC:
            return "call this gRPC method"
        return f"use this {self.subject[0]}" if self.subject else f"{self.method} this URL"

    def __str__(self) -> str:
        return str(self.url)


@frozen
class NamedTarget:
    """A capability that Pillion serves."""

    name: str
    is_subscription: bool = False

    @property
    def method(self) -> str:
        return "GET" if self.is_subscription else "POST"

    @property
    def host(self) -> str:
        return "invoke"

    @property
    def action(self) -> str:
        return "invoke this"

    def __str__(self) -> str:
        return NAME_PREFIX + self.name[:128]


Target = UrlTarget | NamedTarget
