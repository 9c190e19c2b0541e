"""What masking needs to know about a stream whose texts are split over its events."""

from collections.abc import Callable
from typing import Any, NamedTuple

Event = dict[str, Any]
Key = tuple[str, ...]  # names one running text; it ends with any key that it starts with


class Delta(NamedTuple):
    """A piece of text at `holder[name]`. `carrying` makes an event for text that is left over at the end."""

    key: Key
    holder: dict[str, Any]
    name: str
    is_json: bool
    carrying: Callable[[str], Event]


class EventFormat:
    """Describes one kind of event. This base class has no running texts."""

    def deltas_in(self, event: Event) -> list[Delta]:
        return []

    def ended_by(self, event: Event) -> list[Key]:
        """Lists the beginnings of the keys whose texts this event ends."""
        return []

    def drop_copies(self, event: Event) -> bool:
        """Removes whatever spells the text out again, and says whether there was any."""
        return False


class StreamFormat:
    """Recognises the events of a stream. This base class takes each for a whole record."""

    has_whole_records = True

    def format_of(self, event: Event) -> EventFormat | None:
        """Returns None for an event of unknown shape."""
        return None
