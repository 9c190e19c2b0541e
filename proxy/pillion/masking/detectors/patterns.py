"""Values of a shape that a rule defines. RE2 takes time linear in the text, whatever the pattern."""

from collections.abc import Callable, Sequence
from typing import Any

import re2

from pillion.masking.spans import Hit

LONGEST_IN_A_STREAM = 256  # characters
_BRANCHES = 16


def compiled(expression: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(expression, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"is not an RE2 expression ({cause}); RE2 has no lookaround or backreferences") from None


class PatternDetector:
    """Hides the whole match, or only the group named `value` if there is one."""

    def __init__(self, kind: str, expression: str) -> None:
        self._kind, self.expression = kind, expression
        self._expression = compiled(expression)
        self._group = self._expression.groupindex.get("value", 0)
        try:
            self._lowest, self._highest = self._expression.possiblematchrange(16)
        except re2.error:
            self._lowest, self._highest = b"", b"\xff"

    def __call__(self, text: str) -> list[Hit]:
        spans = (found.span(self._group) for found in self._expression.finditer(text.encode(errors="replace").decode()))
        return [(start, end, self._kind) for start, end in spans if end > start]

    def unfinished_from(self, text: str) -> int:
        """Returns the first position in the last line of `text` at which a match could be incomplete."""
        for start in range(max(len(text) - LONGEST_IN_A_STREAM, text.rfind("\n") + 1), len(text)):
            head = text[start : start + 16].encode(errors="replace")[:16]
            if self._lowest[: len(head)] <= head <= self._highest:
                return start
        return len(text)


class PatternGroup:
    """Many patterns behind one search for any of them, so that those which do not occur cost nothing each."""

    def __init__(self, patterns: Sequence[PatternDetector]) -> None:
        options = re2.Options()
        options.log_errors, options.never_capture, options.max_mem = False, True, 64 * 1024**2
        try:
            self._any = re2.compile("|".join(f"(?:{each.expression})" for each in patterns).encode(), options)
        except re2.error:  # together they are too large
            self._any = None
        size = -(-len(patterns) // _BRANCHES)
        self._parts: Sequence[Callable[[str], list[Hit]]] = (
            [PatternGroup(patterns[start : start + size]) for start in range(0, len(patterns), size)]
            if size > 1
            else patterns
        )

    def __call__(self, text: str) -> list[Hit]:
        if self._any and not self._any.search(text.encode(errors="replace")):
            return []
        return [hit for part in self._parts for hit in part(text)]
