"""The framing of server-sent events (HTML §9.2.6)."""

import re
from collections.abc import Callable

from pillion.wire.errors import TooLarge

_BLANK_LINE = re.compile(r"(?>\r\n|\r|\n){2}")
_LINE = re.compile(r"([^\r\n]+)(\r\n|\r|\n|\Z)")
_DATA = re.compile(r"\ufeff?data(?:: ?|\Z)")


class EventSplitter:
    def __init__(self, limit: int) -> None:
        self.rest = ""
        self._limit = limit

    def feed(self, piece: str) -> list[str]:
        """Returns the events that this piece completes, each with its blank line."""
        searched, text = max(len(self.rest) - 3, 0), self.rest + piece
        ends = [blank.end() for blank in _BLANK_LINE.finditer(text, searched)]
        self.rest = text[ends[-1] if ends else 0 :]
        if len(self.rest) > self._limit:
            raise TooLarge(self._limit)
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def data_of(event: str) -> str:
    return "\n".join(line[name.end() :] for line, _ in _LINE.findall(event) if (name := _DATA.match(line)))


def field_of(event: str, name: str) -> str | None:
    values = [
        line.partition(":")[2].removeprefix(" ") for line, _ in _LINE.findall(event) if line.startswith(name + ":")
    ]
    return values[-1] if values else None


def with_data(event: str, data: str | None, other_line: Callable[[str], str] = str) -> str:
    """Returns the event with new data, unless that is None, and with each of its other lines rewritten."""
    lines = iter(["\n".join(f"data: {line}" for line in re.split(r"\r\n|\r|\n", data or ""))])

    def rewritten(line: re.Match[str]) -> str:
        if not _DATA.match(line[1]):
            return other_line(line[1]) + line[2]
        if data is None:
            return line[0]
        return (new := next(lines, "")) and new + line[2]

    return _LINE.sub(rewritten, event)
