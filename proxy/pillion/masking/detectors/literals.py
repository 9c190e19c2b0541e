"""Finds further copies of values that were hidden elsewhere in the same response."""

import re
from collections import defaultdict
from collections.abc import Mapping

from pillion.masking.spans import Hit
from pillion.masking.view import View

_LETTER = r"[^\W_\u3400-\u9fff]"
_START = re.compile(rf"{_LETTER}+|\S")
_CONTINUES = re.compile(rf"(?<={_LETTER}){_LETTER}")
_MAX_LENGTHS = 64  # of the values that start with one word, which keeps a search linear


def is_distinctive(value: str) -> bool:
    """Reports whether another occurrence of a value is likely to be the same thing, which for 7 or "no" it is not."""
    shortest = 2 if not value.isascii() else 3 if any(map(str.isalpha, value)) else 5
    return len(value) >= shortest and value not in ("true", "false", "null") and any(map(str.isalnum, value))


class LiteralDetector:
    def __init__(self, kinds_by_value: Mapping[str, str]) -> None:
        self._kinds = {View(value).text.replace('"', "\x01"): kind for value, kind in kinds_by_value.items()}
        lengths: defaultdict[str, set[int]] = defaultdict(set)
        for value in self._kinds:
            if start := _START.match(value):
                lengths[start[0]].add(len(value))
        self._lengths = {word: sorted(each)[:_MAX_LENGTHS][::-1] for word, each in lengths.items()}

    def may_occur_in(self, text: str) -> bool:
        """Makes a quick check, which for many values would itself be slow."""
        return len(self._kinds) > 32 or any(map(View(text).text.__contains__, self._kinds))

    def __call__(self, text: str) -> list[Hit]:
        hits: list[Hit] = []
        for word in _START.finditer(text):
            for length in self._lengths.get(word[0], ()):
                start, end = word.start(), word.start() + length
                if (kind := self._kinds.get(value := text[start:end])) and not _CONTINUES.match(text, end):
                    is_a_json_key = value.islower() and value.isidentifier() and text.startswith('":', end)
                    hits += [] if is_a_json_key else [(start, end, kind)]
                    break
        return hits
