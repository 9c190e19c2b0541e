"""Which of a server's tools, resources and prompts one agent is shown."""

from collections.abc import Callable
from typing import NamedTuple, Protocol


class Listing(NamedTuple):
    """How an item that the agent may use is to be listed."""

    has_pin: Callable[[str], bool]  # takes the digest of its definition; False withholds it
    is_masked: bool
    is_retry_guarded: bool


class Visibility(Protocol):
    def of(self, kind: str, name: object) -> Listing | None:
        """Returns None if no rule lets the agent use it."""
