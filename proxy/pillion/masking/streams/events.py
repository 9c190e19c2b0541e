"""Streams of messages in their framings. A message that needs no change keeps its bytes."""

import re
from collections.abc import Iterable

from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.streams.messages import Framed, MessageStream
from pillion.wire.events import EventSplitter, data_of, with_data
from pillion.wire.framings import Framing

EVENTS = re.compile(r"\ufeff?(?:(?:event|retry|id)?:[^\r\n]*+|[\r\n]){0,16}+data:")
_USUAL = re.compile(r"((?:event: [a-z_.]{1,64}\r?\n)?data: ?)([^\r\n]++)(\n\n|\r\n\r\n)")  # its name needs no masking


class EventStream:
    """Server-sent events. An event's frame is either the text around its one line of data, or the whole event."""

    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker = masker
        self._splitter = EventSplitter(limit)
        self.messages = MessageStream(masker, limit)

    def feed(self, piece: str, *, final: bool = False) -> str:
        if not (final or self._splitter.rest) and (usual := _USUAL.fullmatch(piece)):
            return self._written(self.messages.feed((usual[1], usual[3]), usual[2]))
        masked = "".join(map(self._masked, self._splitter.feed(piece)))
        if not final:
            return masked
        rest = self._splitter.rest  # an event that lacks its blank line, which it then must not get either
        masked += self._masked(f"{rest}\n\n") if rest else ""
        return (masked + self._written(self.messages.flush())).removesuffix("\n\n" if rest else "")

    def release(self) -> str:
        return self._written(self.messages.release())

    def _masked(self, event: str) -> str:
        if usual := _USUAL.fullmatch(event):
            return self._written(self.messages.feed((usual[1], usual[3]), usual[2]))
        event = with_data(event, None, lambda line: mask_plain(self._masker, line))
        return self._written(self.messages.feed(event, data)) if (data := data_of(event)) else event

    def _written(self, messages: Iterable[Framed]) -> str:
        return "".join(
            f"{frame[0]}{data}{frame[1]}" if isinstance(frame, tuple) and "\n" not in data else _reframed(frame, data)
            for frame, data in messages
        )


def _reframed(frame: str | tuple[str, str], data: str) -> str:
    event = frame if isinstance(frame, str) else "".join(frame)
    return event if data == data_of(event) else with_data(event, data)


class FramedStream:
    """Messages in any other framing."""

    def __init__(self, masker: Masker, framing: Framing, limit: int) -> None:
        self._framing = framing
        self.messages = MessageStream(masker, limit)

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        masked = [each for framed in self._framing.split(data, final=final) for each in self.messages.feed(*framed)]
        return self._written([*masked, *(self.messages.flush() if final else ())])

    def release(self) -> bytes:
        return self._written(self.messages.release())

    def _written(self, messages: Iterable[Framed]) -> bytes:
        return b"".join(self._framing.join(*each) for each in messages)
