"""Finds a value that is split over the messages of a stream whose shape is not known.

Text cannot be moved from one such message to the next, since each may be a whole record. So a message that could end
in the middle of a value waits for the next one, and is changed only if a value really spans them.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, apply
from pillion.masking.streams.text import unfinished_from
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable

MAX_WAITING, _MAX_TEXTS, _CONTEXT = 256, 16, 160
_NOT_RUNNING_TEXT = re.compile(
    r"(?i:(?:^|_)(?:id|type|event|role|model|status|object|at|time|timestamp|date|url))$|[a-z](?:Id|At)$"
)

Path = tuple[Any, ...]


@dataclass
class _Message:
    frame: Any
    text: str
    document: Any  # its JSON value, alone in a list; None if it is plain text
    pieces: dict[Path, str]
    is_changed: bool = False

    def written(self) -> tuple[Any, str]:
        if not self.is_changed or self.document is None:
            return self.frame, self.pieces[()] if self.is_changed else self.text
        for (*parents, last), piece in self.pieces.items():
            holder = self.document
            for step in parents:
                holder = holder[step]
            holder[last] = piece
        return self.frame, exact_json.dumps(self.document[0])


@dataclass
class UnknownMessages:
    masker: Masker
    waiting: list[_Message] = field(default_factory=list)
    _passed: dict[Path, str] = field(default_factory=dict)  # the end of each text that has been passed on

    def feed(self, frame: Any, masked: str) -> list[tuple[Any, str]]:
        """Takes a message that has been masked by itself, and returns those that need wait no longer."""
        document = None
        with suppress(Unreadable):
            document = [exact_json.loads(masked)] if masked.startswith(("{", "[", '"')) else None
        pieces = {(): masked} if document is None else dict(islice(_texts_in(document), _MAX_TEXTS))
        self.waiting.append(_Message(frame, masked, document, pieces))
        return self.release(final=len(self.waiting) > MAX_WAITING)

    def release(self, *, final: bool = True) -> list[tuple[Any, str]]:
        """Returns the messages in which no value can go on. With `final` that is all of them."""
        if not self.waiting:
            return []
        paths = {path for message in self.waiting for path in message.pieces}
        count = min((self._join(path, final=final) for path in paths), default=len(self.waiting))
        released, self.waiting = self.waiting[:count], self.waiting[count:]
        for message in released:
            for path, piece in message.pieces.items():
                self._passed[path] = (self._passed.pop(path, "") + piece)[-_CONTEXT:]
        self._passed = dict(list(self._passed.items())[-4 * _MAX_TEXTS :])
        return [message.written() for message in released]

    def _join(self, path: Path, *, final: bool) -> int:
        """Masks what spans the pieces at one path. Returns the index of the first message that must go on waiting."""
        parts = [self._passed.get(path, ""), *(message.pieces.get(path, "") for message in self.waiting)]
        text = "".join(parts)
        # A text that the newest message does not go on with has ended, unless that message has no text at all.
        goes_on = not final and (path in self.waiting[-1].pieces or not self.waiting[-1].pieces)
        open_from = unfinished_from(self.masker.finder, text) if goes_on else len(text)
        if len(parts) > 2 and parts[-1] == parts[-2] and len(parts[-1]) > 4:  # a constant, and no running text
            open_from = len(text)
        edits = [e for e in self.masker.edits(text) if e.start < open_from] if len(text) > len(parts[-1]) else []
        start, first_open = len(parts[0]), len(self.waiting)
        for index, (message, part) in enumerate(zip(self.waiting, parts[1:], strict=True)):
            end = start + len(part)
            spanning = [e for e in edits if e.start < end and e.end > start and (e.start < start or e.end > end)]
            if spanning:
                own = (
                    Edit(max(e.start - start, 0), min(e.end, end) - start, e.text * _is_first(e, start, len(parts[0])))
                    for e in spanning
                )
                message.pieces[path], message.is_changed = apply(part, own), True
            if part and end > open_from:
                first_open = min(first_open, index)
            start = end
        return first_open


def _is_first(edit: Edit, start: int, passed: int) -> bool:
    """Reports whether a piece is the first that can still carry an edit's text."""
    return edit.start >= start or start == passed


def _texts_in(document: Any) -> Iterator[tuple[Path, str]]:
    pending: list[tuple[Path, Any]] = [((), document)]
    for path, value in pending:
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, dict) and len(path) < 8:
            pending += (((*path, key), item) for key, item in value.items() if not _NOT_RUNNING_TEXT.search(key[-32:]))
        elif isinstance(value, list) and len(path) < 8:
            pending += (((*path, index), item) for index, item in enumerate(value[:4]))
