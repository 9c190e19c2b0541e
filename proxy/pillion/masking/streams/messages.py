"""A run of whole messages: the data of events, or WebSocket frames. A value may be split over a model's deltas."""

from contextlib import suppress
from typing import Any

from pillion.masking.formats.documents import mask_document
from pillion.masking.formats.json_text import mask_json
from pillion.masking.masker import Masker
from pillion.masking.streams.deltas import Delta, Event, Key
from pillion.masking.streams.json_pieces import JsonStream, TextOrJson
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType

MAX_OPEN_TEXTS = 256


class MessageStream:
    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker = masker
        self._format = masker.stream_format
        self._limit = limit
        self._open: dict[Key, tuple[TextOrJson | JsonStream, Delta]] = {}

    def feed(self, message: str) -> tuple[list[Event], str]:
        """Events that must go first, with text that was held back; and the message, masked."""
        event: Any = None
        with suppress(Unreadable):
            event = exact_json.loads(message) if message.startswith("{") else None
        if not isinstance(event, dict):
            return self.flush() if message.strip() == "[DONE]" else [], mask_document(
                self._masker, message, MediaType()
            )
        ended, deltas = list(self._format.ended_by(event)), list(self._format.deltas_in(event))
        pieces = [self._piece(delta, final=any(delta.key[: len(key)] == key for key in ended)) for delta in deltas]
        before = [carrier for key in ended for carrier in self.flush(key)]
        dropped = self._format.drop_copies(event)
        if not deltas and not dropped:
            return before, mask_json(self._masker, message)
        return before, self._rebuilt(message, event, pieces, changed=dropped)

    def flush(self, ended: Key = ()) -> list[Event]:
        texts = [self._open.pop(key) for key in list(self._open) if key[: len(ended)] == ended]
        return [self._carrier(delta, rest) for stream, delta in texts if (rest := stream.feed("", final=True))]

    def _piece(self, delta: Delta, *, final: bool) -> str:
        if delta.key in self._open:
            stream = self._open.pop(delta.key)[0]
        elif len(self._open) < MAX_OPEN_TEXTS:
            stream = (JsonStream if delta.is_json else TextOrJson)(self._masker, self._limit)
        else:
            raise Unreadable(f"it streams more than {MAX_OPEN_TEXTS} texts at once")
        if not final:
            self._open[delta.key] = stream, delta
        return stream.feed(delta.holder[delta.name], final=final)

    def _rebuilt(self, message: str, event: Event, pieces: list[str], *, changed: bool) -> str:
        """Rebuilds an event around its masked text.

        The pieces are masked already, so the rest of the event is masked without them.
        """
        for delta, piece in zip(list(self._format.deltas_in(event)), pieces, strict=True):
            changed |= delta.holder[delta.name] != piece
            delta.holder[delta.name] = ""
        bare = exact_json.dumps(event)
        if (
            (masked := mask_json(self._masker, bare)) == bare
            and not changed
            and not isinstance(event, exact_json.Ambiguous)
        ):
            return message
        event = exact_json.loads(masked)
        for delta, piece in zip(list(self._format.deltas_in(event)), pieces, strict=False):
            delta.holder[delta.name] = piece
        return exact_json.dumps(event)

    def _carrier(self, delta: Delta, text: str) -> Event:
        event: Event = exact_json.loads(self._rebuilt("", delta.carrying(text), [text], changed=True))
        return event
