"""Server-sent events, each passed on as soon as it is whole. One that needs no change keeps its bytes."""

import re

from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.streams.deltas import Event
from pillion.masking.streams.messages import MessageStream
from pillion.wire import exact_json
from pillion.wire.events import EventSplitter, data_of, with_data

EVENTS = re.compile(r"\ufeff?(?:(?:event|retry|id)?:[^\r\n]*+|[\r\n]){0,16}+data:")


class EventStream:
    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker = masker
        self._splitter = EventSplitter(limit)
        self._messages = MessageStream(masker, limit)

    def feed(self, piece: str, *, final: bool = False) -> str:
        events = self._splitter.feed(piece)
        masked = "".join(map(self._masked, events))
        return masked + self._masked(self._splitter.rest, last=True) if final else masked

    def _masked(self, event: str, *, last: bool = False) -> str:
        data = data_of(event)
        before, masked = self._messages.feed(data) if data else ([], data)
        before += self._messages.flush() if last else []
        event = with_data(event, None if masked == data else masked, lambda line: mask_plain(self._masker, line))
        return "".join(map(_written, before)) + event


def _written(event: Event) -> str:
    name = f"event: {event['type']}\n" if str(event.get("type", " ")).replace(".", "_").isidentifier() else ""
    return f"{name}data: {exact_json.dumps(event)}\n\n"
