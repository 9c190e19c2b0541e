"""A stretch of digits that has the shape of some kind of value, with what stands around it."""

import re
from dataclasses import dataclass

from pillion.masking.detectors import context

_NOT_DIGITS = str.maketrans("", "", " .-()+/")
_GLUED_BEFORE = re.compile(r"(?:[A-Za-z0-9]|[A-Za-z0-9][-_]|[0-9]\.|[$¥£€])\Z")
_GLUED_AFTER = re.compile(r"[A-Za-z0-9@]|[-_.][0-9]|[-_][0-9a-f]{4}|%(?![0-9A-F]{2})")


@dataclass(slots=True)
class Candidate:
    text: str
    start: int
    end: int
    label_at: int  # the start of the first value, when this one continues a list
    eager: bool  # whether to hide a value even where its label says that it is something else

    @property
    def written(self) -> str:
        return self.text[self.start : self.end]

    @property
    def digits(self) -> str:
        return self.written.translate(_NOT_DIGITS)

    @property
    def glued_before(self) -> bool:
        """Part of a longer id, a decimal or an amount. A label that is run on, as in tel138…, can outweigh it."""
        return bool(_GLUED_BEFORE.search(self.text, max(self.start - 2, 0), self.start))

    @property
    def glued_after(self) -> bool:
        return bool(_GLUED_AFTER.match(self.text, self.end))

    def labelled_otherwise(self, *, any_id: bool = False) -> bool:
        return not self.eager and context.says_something_else(self.text, self.label_at, any_id=any_id)
