"""Recognises what masking leaves in place of a value, so that it is not saved over the real one."""

import re

from pillion.masking.tokens import TOKEN
from pillion.masking.view import View

_STARS = re.compile(r"\*{3,}")
_AFTER_STARS = re.compile(r"@[\w-]+\.\w|-\*\*-[0-9]{4}")
_LAST_CHARACTERS = re.compile(r"(?:[0-9]{2}|[0-9]{3}[0-9Xx]|[0-9A-Z]{4})(?![\w*])")
_VALUE_OPENS, _VALUE_CLOSES = "\"\x01'=>,", "\"\x01'&<,"
_REDACTED = re.compile(r"\[REDACTED:\w+\]")


def has_leftover(text: str) -> bool:
    text = View(text).text
    return bool(_REDACTED.search(text) or TOKEN.search(text)) or any(map(_is_a_mask, _STARS.finditer(text)))


def _is_a_mask(stars: re.Match[str]) -> bool:
    """Markdown's rules and emphasis are stars too, so what stands around them decides."""
    text, start, end = stars.string, *stars.span()
    before, after = text[start - 1 : start], text[end : end + 1]
    if _AFTER_STARS.match(text, end) or (end - start >= 4 and _LAST_CHARACTERS.match(text, end)):
        return True
    return end - start in (3, 8) and before in _VALUE_OPENS and after in _VALUE_CLOSES
