"""The state of one conversation, which is the sum of the changes that its calls have made.

Labels, and the counts of earlier calls, are never forgotten. Everything else is forgotten at a limit, oldest first,
which can only make a later check stricter.
"""

import json
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Self

from pillion.conversations.words import UserWords
from pillion.core.labels import UNTRUSTED
from pillion.wire.values import frozen

MAX_TRUSTED = MAX_WRITTEN = 50_000
MAX_APPEARANCES = 20_000
MAX_CALLS, MAX_CALL_BYTES = 1000, 256 * 1024  # for each capability that `seen` names
_BYTES_PER_VALUE = 36


class Source(NamedTuple):
    """A call whose result was untrusted."""

    capability: str
    call_id: str
    time: float


@frozen
class Change:
    """What one call adds. Values are given as digests."""

    labels: Mapping[str, str] = field(default_factory=dict)  # each with the capability that gave it
    words: Sequence[str] = ()
    model_words: Sequence[str] = ()  # the user's messages in a call to a model
    trusted: Sequence[str] = ()
    approved: Sequence[str] = ()
    written: Sequence[str] = ()  # what the agent put into a write
    appearances: Sequence[tuple[Source, Sequence[int]]] = ()
    calls: Sequence[tuple[str, str]] = ()  # each a capability, and the call as JSON

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def encode(self) -> bytes:
        """Encodes all but the labels, which are stored in the summary. Empty if that leaves nothing."""
        parts = {name: value for name, value in vars(self).items() if value and name != "labels"}
        return json.dumps(parts).encode() if parts else b""

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        parts = json.loads(encoded)
        return cls(**parts | {"appearances": [(Source(*at), marks) for at, marks in parts.get("appearances", ())]})


@dataclass(frozen=True)
class Summary:
    """The part that is never forgotten. It holds names from the rules, and no data."""

    labels: Mapping[str, str] = field(default_factory=dict)
    calls: Mapping[str, int] = field(default_factory=dict)
    has_lost_writes: bool = False  # an echo can then no longer be told from a value, so results give no more trust


class Conversation:
    def __init__(self) -> None:
        self.summary = Summary()
        self.words = UserWords()
        self.trusted: dict[str, bool] = {}  # True where a person approved it
        self.appearances: dict[int, Source] = {}
        self._written: set[str] = set()
        self._calls: defaultdict[str, deque[str]] = defaultdict(deque)
        self._call_bytes: defaultdict[str, int] = defaultdict(int)

    @property
    def is_untrusted(self) -> bool:
        return UNTRUSTED in self.summary.labels

    @property
    def size(self) -> int:
        """Estimates the bytes that a snapshot would take."""
        values = len(self.trusted) + len(self._written) + len(self.appearances) // 3
        return self.words.size + values * _BYTES_PER_VALUE + sum(self._call_bytes.values())

    def calls_to(self, capability: str) -> list[dict[str, Any]]:
        """Lists a capability's successful calls. One that was forgotten is empty, so reading it is an error."""
        kept = list(self._calls.get(capability, ()))
        forgotten = min(self.summary.calls.get(capability, 0), MAX_CALLS + 1) - len(kept)
        return [{} for _ in range(forgotten)] + [json.loads(each) for each in kept]

    def news_in(self, change: Change) -> tuple[Change, Summary]:
        """Reduces a change to what it adds and may add, and returns that with the summary that follows from it."""
        summary, may_learn = self.summary, not self.summary.has_lost_writes
        written = [
            each for each in change.written if may_learn and each not in self._written and each not in self.trusted
        ]
        if len(self._written) + len(written) > MAX_WRITTEN:
            summary, written = replace(summary, has_lost_writes=True), []
        news = Change(
            labels={label: source for label, source in change.labels.items() if label not in summary.labels},
            # Once the conversation is untrusted, an injected text could come back as a user's message.
            words=self.words.new_among([*(() if self.is_untrusted else change.model_words), *change.words]),
            trusted=[
                each for each in change.trusted if may_learn and each not in self.trusted and each not in self._written
            ],
            approved=[each for each in change.approved if not self.trusted.get(each)],
            written=written,
            appearances=[
                (source, new)
                for source, marks in change.appearances
                if (new := [each for each in marks if each not in self.appearances])
            ],
            calls=change.calls,
        )
        counts = {capability: summary.calls.get(capability, 0) + 1 for capability, _ in news.calls}
        return news, replace(summary, labels={**summary.labels, **news.labels}, calls={**summary.calls, **counts})

    def apply(self, news: Change, summary: Summary) -> None:
        self.summary = summary
        if news.words:
            self.words.add(news.words)
        self.trusted |= dict.fromkeys(news.trusted, False) | dict.fromkeys(news.approved, True)
        self._written.update(news.written)
        for source, marks in news.appearances:
            self.appearances |= dict.fromkeys(marks, source)
        _forget_oldest(self.trusted, MAX_TRUSTED)
        _forget_oldest(self.appearances, MAX_APPEARANCES)
        for capability, call in news.calls:
            (kept := self._calls[capability]).append(call)
            self._call_bytes[capability] += len(call)
            while len(kept) > MAX_CALLS or self._call_bytes[capability] > MAX_CALL_BYTES:
                self._call_bytes[capability] -= len(kept.popleft())

    def snapshot(self) -> Change:
        """Returns one change that has the effect of all so far."""
        by_source = defaultdict(list)
        for mark, source in self.appearances.items():
            by_source[source].append(mark)
        return Change(
            words=self.words.messages,
            trusted=[value for value, is_approved in self.trusted.items() if not is_approved],
            approved=[value for value, is_approved in self.trusted.items() if is_approved],
            written=list(self._written),
            appearances=list(by_source.items()),
            calls=[(capability, call) for capability, kept in self._calls.items() for call in kept],
        )


def _forget_oldest(entries: dict[Any, Any], limit: int) -> None:
    if len(entries) > limit:  # a tenth at a time, since a dict gets slow when its first keys go one by one
        for key in list(islice(entries, len(entries) - limit * 9 // 10)):
            del entries[key]
