"""What Pillion must know about one provider's API."""

from typing import Any, ClassVar

from pillion.core.models import Usage
from pillion.masking.streams.deltas import StreamFormat
from pillion.wire.documents import dig, text_of


class Provider(StreamFormat):
    """Its methods go by a document's shape, and find nothing in another provider's."""

    paths: ClassVar[str]  # a regular expression for how the paths end that ask a model for an answer
    output_limits: ClassVar[tuple[tuple[str, ...], ...]] = ()  # where a request bounds its answer's length

    def user_texts(self, request: Any) -> list[str]:
        return []

    def usage(self, document: Any) -> Usage:
        """Reads the usage that a response or one of its events reports."""
        return Usage()


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def counted(report: Any, *names: str) -> int:
    return sum(min(n, 2**40) for name in names if isinstance(n := dig(report, name), int) and n > 0)


def user_turns(turns: Any, member: str = "content") -> list[str]:
    """Lists the text of the user's turns. A tool's result comes in a user's turn too, but not as a text part."""
    return [text_of(turn.get(member)) for turn in objects_in(turns) if turn.get("role") == "user"]
