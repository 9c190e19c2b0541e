"""The vocabulary: a door makes a `Call`, and gets back an `Answer` or a `Refusal`.

Calls and answers are never edited, headers included: a guard that changes one passes on a copy.
"""

import random
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

from pillion.refusal import Refusal
from pillion.wire import exact_json
from pillion.wire.headers import Headers
from pillion.wire.mcp import Message, Rpc
from pillion.wire.stream import Stream
from pillion.wire.url import Url
from pillion.wire.values import frozen

Body = bytes | Stream
SERVED = "pillion"  # the scheme of a call that names a capability, and no URL


NOT_CARRIED_OUT = (300, 301, 305, 307, 308)  # redirects that ask for the request to be sent elsewhere


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a caller showed. With no token, a caller on loopback may be the default agent."""

    token: str | None = field(default=None, repr=False)
    name: str | None = None
    on_loopback: bool = False
    source: str = ""  # the caller's address


@dataclass(frozen=True, slots=True)
class InternalCaller:
    """An agent that Pillion itself names: to send or fetch one of its tasks, or to judge a call without sending it."""

    agent: str
    task_id: str | None = None
    was_a_read: bool = False
    claims: Mapping[str, Any] | None = None  # of the JWT that it came with


@dataclass(slots=True)
class Trail:
    """What becomes known of a call on its way, for its audit record. The one part of a call that changes."""

    call_id: str = field(default_factory=lambda: random.randbytes(16).hex())  # unique, and no secret
    started: float = field(default_factory=time.perf_counter)
    agent: str | None = None
    roles: tuple[str, ...] = ()
    claims: Mapping[str, Any] | None = None
    capability: str | None = None
    rule: str | None = None
    task_id: str | None = None
    host: str | None = None  # the name under which the agent reached Pillion
    body: bytes | None = None  # the agent's own, once a guard has read it whole
    judged: "Call | None" = None  # a long-lived call as the allowlist saw it, to be judged again after a reload
    reached: object = None  # the last lenient guard that it has got past
    runs_on: bool = False  # it changes something, and must not be cut off when its agent hangs up
    only_read: bool = False  # a flow that might have written has ended without doing so
    sent_unguarded: bool = False  # a write went out that the retry guard would not know again
    notes: dict[str, object] = field(default_factory=dict)

    @property
    def subject(self) -> str:
        """Tells apart those whose JWTs make them the same agent."""
        return str(self.claims.get("sub", "")) if self.claims else ""


@frozen
class Call:
    _: KW_ONLY
    method: str
    url: Url
    headers: Headers
    body: Body
    caller: Credentials | InternalCaller
    messages: Stream | None = None  # what the agent will send, if the call asks for a WebSocket
    rpc: Rpc | None = None  # of an MCP message, whose arguments are the body
    aside: Callable[[Message], Awaitable[None]] | None = None  # takes what an MCP server says before its response
    asks: Mapping[str, str] | None = None  # of Pillion itself, by a `Pillion-…` header or a route; never sent upstream
    trail: Trail = field(default_factory=Trail)
    fault: Refusal | None = None  # what the door could not read; raised once the caller is known, so it is audited

    @staticmethod
    def url_of(capability: str) -> Url:
        return Url(SERVED, "invoke", 0, f"/{capability[:128]}")

    @property
    def is_served(self) -> bool:
        return self.url.scheme == SERVED

    def asked(self, header: str) -> str | None:
        return self.asks.get(header) if self.asks else None

    @property
    def is_a_task(self) -> bool:
        return isinstance(self.caller, InternalCaller) and bool(self.caller.task_id)

    @property
    def was_a_write(self) -> bool:
        """A task that began as a write is settled as one, whatever the rules now call it."""
        return isinstance(self.caller, InternalCaller) and bool(self.caller.task_id) and not self.caller.was_a_read


@frozen
class Answer:
    status: int
    headers: Headers
    body: Body = b""
    on_delivered: Callable[[], None] | None = None  # the door calls it once the agent has the whole answer
    is_receipt: bool = False  # Pillion's word that it has taken an async call; it holds no data to mask

    @classmethod
    def of_json(cls, document: object, status: int = 200) -> "Answer":
        body = exact_json.dumps(document).encode()
        return cls(status, Headers({"content-type": "application/json", "content-length": str(len(body))}), body)
