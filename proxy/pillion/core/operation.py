"""What a call does, parsed once by its listener. Guards use only this interface; `protocols` implements it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

from pillion.core.models import ModelApi
from pillion.core.target import Target
from pillion.core.visibility import Visibility
from pillion.masking.masker import Masker
from pillion.masking.scrubbing import Scrubber
from pillion.wire.arguments import Arguments
from pillion.wire.codings import decoded, decoded_size
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Body, Chunks, Stream
from pillion.wire.values import frozen, replace


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"


class RefUpdate(NamedTuple):
    """What a git push does to one ref."""

    ref: str
    kind: str  # create, fast-forward, force or delete


@frozen
class Operation(ABC):
    """Its methods raise `Unreadable` for input that is malformed or ambiguous."""

    _: KW_ONLY
    headers: Headers
    body: Body = b""  # where the arguments are, as audit shows them
    model_api: ModelApi | None = None  # set once its capability shows that it is a call to a model

    is_tool_call: ClassVar[bool] = False  # a model writes it, and so cannot set a header
    is_long_lived: ClassVar[bool] = False
    reads_the_catalogue: ClassVar[bool] = False  # it is SQL that may read a database's schema, and none of its data
    is_two_way: ClassVar[bool] = False  # the agent keeps sending on it, so nobody can tell that it only reads

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @abstractmethod
    def arguments(self, in_path: Mapping[str, str], max_body: int) -> Arguments: ...

    @abstractmethod
    def with_argument(self, name: str | None, text: str, max_body: int) -> Self:
        """Copies it with another value for one argument, or without a name for the whole body."""

    @abstractmethod
    def masked(self, masker: Masker, max_body: int) -> Self: ...

    @abstractmethod
    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        """Yields what makes it the same as another, leaving out what changes when a client retries."""

    @property
    def effect(self) -> Effect | None:
        """Is set where the protocol itself says whether this reads or writes."""
        return None

    @property
    def query(self) -> str | None:
        """The query string, where that holds arguments."""
        return None

    @property
    def detail(self) -> str:
        """Says which message this is, where one URL carries many."""
        return ""

    @property
    def can_wait(self) -> bool:
        """Whether it still makes sense if it is held, and sent later by itself."""
        return True

    @property
    def is_shown_not_done(self) -> bool:
        """Whether the upstream has just shown that it lacks this write, whatever became of an earlier try."""
        return False

    @property
    def ref_updates(self) -> Sequence[RefUpdate] | None:
        return None

    def action(self, max_body: int) -> str | None:
        """Names the action, for an API in which every call goes to one URL."""
        return None

    def refuse_overrides(self) -> None:
        """Raises if an upstream could take its head for another method or URL than the target's."""
        return

    def refuse_overrides_in_body(self, max_body: int) -> Self:
        """Does the same for the body. One that is still streaming is returned under watch."""
        return self

    def for_result_mask(self, masker: Masker) -> Self:
        """Copies it so that it asks for a result that can be masked."""
        return self

    def for_scrubbing(self, scrubber: Scrubber) -> Self:
        return self

    def limited_to(self, visibility: Visibility) -> Self:
        """Copies it without whatever it offers or asks for that no rule allows."""
        return self

    def with_inbound(self, watch: Callable[[Stream], Chunks]) -> Self:
        """Passes what the agent keeps sending on a two-way connection through `watch`."""
        return self

    @property
    def needs_whole_body(self) -> bool:
        return False

    @property
    def weight(self) -> int:
        """Estimates how many bytes a guard will have to read."""
        return decoded_size(self.headers, self.body) if isinstance(self.body, bytes) else 0

    def content(self, max_body: int) -> bytes:
        """Decompresses the body, which `Buffering` must have read whole."""
        if not isinstance(self.body, bytes):
            raise TypeError("the body was not read whole")
        if any(len(self.headers.getall(name, ())) > 1 for name in ("content-type", "content-encoding")):
            raise Unreadable("it has two Content-Type or Content-Encoding headers")
        return decoded(self.headers, self.body, max_body)

    def with_headers(self, headers: Headers) -> Self:
        return self if headers is self.headers else replace(self, headers=headers)
