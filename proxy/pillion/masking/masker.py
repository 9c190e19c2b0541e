"""What to hide, and what to put in its place. The readers in `formats` decide where to look."""

from collections.abc import Callable
from dataclasses import field

from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.spans import FIELD, Edit, Span, apply
from pillion.masking.streams.deltas import StreamFormat
from pillion.wire.values import frozen, replace

Escape = Callable[[str], str]


@frozen
class Masker:
    finder: Finder
    stand_in: Callable[[str, str], str]  # takes a kind and a value
    fields: Fields = field(default_factory=Fields)
    stream_format: StreamFormat = field(default_factory=StreamFormat)
    sparing: Callable[[str, list[Edit]], list[Edit]] | None = None  # drops the edits to JSON that must not change

    @property
    def without_fields(self) -> "Masker":
        return replace(self, fields=Fields()) if self.fields else self

    def edits(self, text: str, escape: Escape = str) -> list[Edit]:
        return self._edits(self.finder.find(text), escape)

    def replacing(self, text: str, spans: list[Span]) -> str:
        return apply(text, self._edits(spans, str))

    def for_field(self, field: str, value: str) -> str:
        return self.stand_in(FIELD + field, value) if value else ""

    def _edits(self, spans: list[Span], escape: Escape) -> list[Edit]:
        return [Edit(span.start, span.end, escape(self.stand_in(span.kind, span.value))) for span in spans]
