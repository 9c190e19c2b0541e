"""A run of whole messages: the data of events, lines of JSON, or WebSocket frames. A value may be split over them."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from pillion.masking.everywhere import masked_everywhere
from pillion.masking.formats.documents import mask_document
from pillion.masking.formats.json_text import escaped, mask_json
from pillion.masking.masker import Masker
from pillion.masking.streams.deltas import Delta, Event, EventFormat, Key
from pillion.masking.streams.json_pieces import JsonStream, TextOrJson
from pillion.masking.streams.unknown import UnknownMessages
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType

MAX_OPEN_TEXTS = 256
PATIENCE = 0.3  # seconds that a message of unknown shape waits for the next
# Members that differ in every event of a provider's stream. These forms of them can hold nothing to hide.
_VOLATILE = re.compile(
    r'"(?:obfuscation|p)": ?"[A-Za-z0-9]*"|"created_at": ?"[0-9:.TZ+-]*"|"(?:sequence_number|\w+Count)": ?\d{1,6}(?!\d)'
)
_STRING = r'((?:[^"\\]|\\.)*+)'

_TEXT = re.compile(_STRING)

Framed = tuple[Any, str]  # a message, after whatever its framing needs in order to write it


class _Open(NamedTuple):
    stream: TextOrJson | JsonStream
    delta: Delta
    frame: Any


class MessageStream:
    def __init__(self, masker: Masker, limit: int) -> None:
        self._masker, self._limit = masker, limit
        self._open: dict[Key, _Open] = {}
        self._unknown = UnknownMessages(masker)
        self._envelope: tuple[str, str, Key] | None = None  # what stood around the text of the last delta

    @property
    def patience(self) -> float | None:
        """How long to wait for the next message before calling `release`. None if nothing waits."""
        return PATIENCE if self._unknown.waiting else None

    def release(self) -> list[Framed]:
        return self._unknown.release()

    def feed(self, frame: Any, message: str) -> list[Framed]:
        """Returns the messages that can now be passed on, which may include some for text that was held back."""
        if self._envelope and (masked := self._in_the_same_envelope(message)) is not None:
            return [(frame, masked)]
        self._envelope, event, streams = None, None, self._masker.stream_format
        with suppress(Unreadable):
            event = exact_json.loads(message) if message.startswith("{") else None
        if isinstance(event, dict) and (known := streams.format_of(event)):
            return [*self.release(), *self._known(frame, message, event, known)]
        masked, _ = masked_everywhere(self._masker, lambda masker: mask_document(masker, message, MediaType()))
        if message.strip() in ("[DONE]", "]"):
            return [*self.flush(), (frame, masked)]
        return [(frame, masked)] if streams.has_whole_records else self._unknown.feed(frame, masked)

    def flush(self, ended: Key = ()) -> list[Framed]:
        texts = [self._open.pop(key) for key in list(self._open) if key[: len(ended)] == ended]
        self._envelope = None
        rests = ((each, each.stream.feed("", final=True)) for each in texts)
        return [*self.release(), *((each.frame, self._carrier(each.delta, rest)) for each, rest in rests if rest)]

    def _in_the_same_envelope(self, message: str) -> str | None:
        """Masks only the text of a delta whose event is otherwise like the last one, which needed no masking."""
        assert self._envelope
        before, after, key = self._envelope
        if not (found := _TEXT.match(message, start := len(before))) or not (
            message.startswith(before) and message[found.end() :] == after
        ):
            start, found = _text_after(before, message)
            if not found or _steady(message[found.end() :]) != _steady(after):
                return None
        try:
            text = json.loads(f'"{found[1]}"') if "\\" in found[1] else found[1]
        except ValueError:
            return None
        piece = self._open[key].stream.feed(text)
        return message if piece == text else message[:start] + escaped(piece) + message[found.end() :]

    def _known(self, frame: Any, message: str, event: Event, known: EventFormat) -> list[Framed]:
        ended, deltas = known.ended_by(event), known.deltas_in(event)
        texts = [delta.holder[delta.name] for delta in deltas]
        is_last = {delta.key: delta for delta in deltas}
        pieces = [
            self._piece(
                frame, delta, final=is_last[delta.key] is delta and any(delta.key[: len(key)] == key for key in ended)
            )
            for delta in deltas
        ]
        before = [carrier for key in ended for carrier in self.flush(key)]
        has_copies = known.drop_copies(event)
        if not deltas and not has_copies:
            return [*before, (frame, mask_json(self._masker, message))]
        masked, is_clean = self._rebuilt(event, known, pieces)
        is_clean = is_clean and not has_copies and not isinstance(event, exact_json.Ambiguous)
        if is_clean and len(deltas) == 1 and not ended:
            self._note_envelope(message, deltas[0], texts[0])
        return [*before, (frame, message if is_clean and pieces == texts else masked)]

    def _note_envelope(self, message: str, delta: Delta, text: str) -> None:
        members = list(re.finditer(rf'"{delta.name}": ?"{_STRING}', message))
        if len(members) == 1 and json.loads(f'"{members[0][1]}"', strict=False) == text:
            self._envelope = message[: members[0].start(1)], message[members[0].end(1) :], delta.key

    def _piece(self, frame: Any, delta: Delta, *, final: bool) -> str:
        if delta.key in self._open:
            stream = self._open.pop(delta.key).stream
        elif len(self._open) < MAX_OPEN_TEXTS:
            stream = (JsonStream if delta.is_json else TextOrJson)(self._masker, self._limit)
        else:
            raise Unreadable(f"it streams more than {MAX_OPEN_TEXTS} texts at once")
        if not final:
            self._open[delta.key] = _Open(stream, delta, frame)
        return stream.feed(delta.holder[delta.name], final=final)

    def _rebuilt(self, event: Event, known: EventFormat, pieces: list[str]) -> tuple[str, bool]:
        """Writes an event around its masked pieces of text. Also says whether the rest of it needed no masking."""
        for delta in known.deltas_in(event):
            delta.holder[delta.name] = ""
        masked = mask_json(self._masker, bare := exact_json.dumps(event))
        event = exact_json.loads(masked)
        for delta, piece in zip(known.deltas_in(event), pieces, strict=False):
            delta.holder[delta.name] = piece
        return exact_json.dumps(event), masked == bare

    def _carrier(self, delta: Delta, text: str) -> str:
        event = delta.carrying(text)
        return self._rebuilt(event, self._masker.stream_format.format_of(event) or EventFormat(), [text])[0]


def _steady(envelope: str) -> str:
    return _VOLATILE.sub("", envelope)


def _text_after(before: str, message: str) -> tuple[int, re.Match[str] | None]:
    """Finds a delta's text in a message whose start differs from `before` only in volatile members."""
    member = before[before.rfind('"', 0, before.rfind('":')) :]
    start = message.find(member) + len(member)
    return start, _TEXT.match(message, start) if _steady(message[:start]) == _steady(before) else None
