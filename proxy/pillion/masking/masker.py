"""What to hide, and what to put in its place. The readers in `formats` decide where to look."""

from collections.abc import Callable
from dataclasses import field

from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.spans import FIELD, Edit, Span, apply
from pillion.masking.streams.deltas import StreamFormat
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.values import frozen, replace

MAX_NESTING = 4

Escape = Callable[[str], str]


@frozen
class Masker:
    finder: Finder
    stand_in: Callable[[str, str], str]  # takes a kind and a value
    fields: Fields = field(default_factory=Fields)
    stream_format: StreamFormat = field(default_factory=StreamFormat)
    sparing: Callable[[str, list[Edit]], list[Edit]] | None = None  # drops the edits to JSON that must not change

    passes_binary: bool = False
    for_chats: "Callable[[Masker, str], str] | None" = None  # masks a long JSON request with the help of a cache
    depth: int = 0  # how many documents stand around the one being read

    def nested(self, text: str) -> str:
        """Masks a document that stands inside the one being read: in a string, in a fence or in base64."""
        from pillion.masking.formats.documents import mask_document  # any format can hold any other

        if self.depth == MAX_NESTING:
            raise Unreadable(f"it nests documents in strings more than {MAX_NESTING} deep")
        return mask_document(replace(self, depth=self.depth + 1), text, MediaType())

    def under(self, label: str, value: str) -> str:
        """Masks a value whose label stands elsewhere, as a column's heading does."""
        if field := self.fields.cover([label]):
            return self.for_field(field, value)
        return self.replacing(value, self.finder.find_labelled(label, value)) if len(value) >= 4 else value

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
