"""What to hide, and what to put in its place. The readers in `formats` decide where to look."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.spans import FIELD, Edit

Escape = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class Masker:
    finder: Finder
    stand_in: Callable[[str, str], str]  # takes a kind and a value
    fields: Fields = field(default_factory=Fields)

    def edits(self, text: str, escape: Escape = str) -> list[Edit]:
        return [
            Edit(span.start, span.end, escape(self.stand_in(span.kind, span.value))) for span in self.finder.find(text)
        ]

    def for_field(self, value: str) -> str:
        return self.stand_in(FIELD, value) if value else ""
