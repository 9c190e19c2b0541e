"""What a call gives back. Each protocol has its own kinds, which know how to be masked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from dataclasses import KW_ONLY
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from pillion.core.operation import Effect, Operation
from pillion.core.visibility import Visibility
from pillion.masking.masker import Masker
from pillion.wire.codings import decoded
from pillion.wire.documents import as_document
from pillion.wire.headers import Headers
from pillion.wire.stream import Body, read_whole
from pillion.wire.values import frozen, replace

NOT_CARRIED_OUT = (300, 301, 305, 307, 308)  # redirects that ask for the request to be sent elsewhere
REPLAYED = "Pillion-Replayed"


class Outcome(Enum):
    SUCCEEDED = auto()
    DECLINED = auto()  # the upstream answered, and did nothing
    UNKNOWN = auto()


class ResultMask(NamedTuple):
    masker: Masker
    max_body: int
    operation: Operation
    retry_advice: str  # ends the refusal, if the result cannot be masked
    on_masked: Callable[[bytes, bytes], None] | None = None  # takes a body or a piece of one, before and after


@frozen
class Result(ABC):
    status: int
    headers: Headers
    body: Body = b""
    _: KW_ONLY
    is_declined: bool = False  # whatever its status says
    is_tool_error: bool = False
    wrote_nothing: bool = False  # a flow that might have written has ended without doing so
    is_stored: bool = False  # it comes from the ledger, and this call sent nothing
    task_id: str | None = None
    trailers: Callable[[], Headers] | None = None  # gives them once the body has ended
    on_delivered: Callable[[], None] | None = None  # the listener calls it once the agent has all of it

    @abstractmethod
    async def masked(self, mask: ResultMask) -> "Result": ...

    def with_trailers(self, edit: Callable[[Headers], Headers]) -> Self:
        given = self.trailers
        return replace(self, trailers=lambda: edit(given())) if given else self

    def limited_to(self, visibility: Visibility, operation: Operation) -> Self:
        """Copies it without the items that the agent may not use."""
        return self

    async def document(self, max_body: int) -> Any:
        """Reads it whole, as a value that JSON can hold. Raises `Unreadable`."""
        return as_document(self.headers, decoded(self.headers, await read_whole(self.body, max_body), max_body))

    def data_in(self, document: Any) -> Any:
        """Takes from its document what the upstream said, without the protocol's envelope."""
        return document

    def outcome(self, safe_statuses: Container[int] = ()) -> Outcome:
        if self.is_declined or 400 <= self.status < 500 or self.status in NOT_CARRIED_OUT:
            return Outcome.DECLINED
        if self.status < 400:
            return Outcome.SUCCEEDED
        return Outcome.DECLINED if self.status in safe_statuses else Outcome.UNKNOWN

    @property
    def has_failed(self) -> bool:
        return self.status >= 400 or self.is_tool_error

    @property
    def is_replay(self) -> bool:
        return REPLAYED in self.headers


def retry_advice(effect: Effect, status: int) -> str:
    """Says what an agent must know when the upstream has responded, and it may not see the response."""
    if status >= 400:
        return f" The upstream's status was {status}."
    return " The write did happen: do not send it again." if effect is Effect.WRITE else ""
