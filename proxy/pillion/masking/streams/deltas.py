"""How a stream's events carry pieces of one text. Each provider's format is described in `protocols.models`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]
Key = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Delta:
    """The piece is `holder[name]`. `carrying` makes an event for text that is left over when the whole has ended."""

    key: Key
    holder: dict[str, Any]
    name: str
    is_json: bool
    carrying: Callable[[str], Event]


class StreamFormat:
    """Describes a stream whose events have nothing to do with each other."""

    def deltas_in(self, event: Event) -> Iterator[Delta]:
        return iter(())

    def ended_by(self, event: Event) -> Iterator[Key]:
        """Yields the beginnings of the keys whose texts this event ends."""
        return iter(())

    def drop_copies(self, event: Event) -> bool:
        """Removes whatever spells the text out again, and says whether there was any."""
        return False
