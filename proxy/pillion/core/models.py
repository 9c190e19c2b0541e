"""What the pipeline needs to know about a call to a model, whichever provider's format it is in."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pillion.masking.masker import Masker

if TYPE_CHECKING:
    from pillion.core.operation import Operation
    from pillion.core.result import Result


class Usage(NamedTuple):
    input: int = 0
    output: int = 0


Settle = Callable[[Usage, Usage], Awaitable[None]]  # takes what was reported, and the least that was used


class Meter(Protocol):
    """Counts the tokens of one call."""

    operation: "Operation"  # changed so that its response reports the usage
    prompt_tokens: int  # an estimate
    most_output: int
    model: str  # the one that the request names

    async def counted(self, result: "Result", settle: Settle) -> "Result":
        """Passes the result on, and calls `settle` once when it has ended."""


class ModelApi(Protocol):
    def user_texts(self, request: Any) -> list[str]:
        """Lists what the user said in a request, oldest first, without the results of tools."""

    def sparing_signed_blocks(self, masker: Masker) -> Masker: ...

    def meter(self, operation: "Operation", max_body: int) -> Meter: ...
