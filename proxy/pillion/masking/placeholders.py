"""Recognises what masking leaves in place of a value, so that it is not saved over the real one."""

import re

from pillion.masking.tokens import TOKEN
from pillion.masking.view import View

_STARS = re.compile(r"\*{3,}")
_AFTER_STARS = re.compile(r"@[\w-]+\.\w|-\*\*-[0-9]{4}")
_LAST_CHARACTERS = re.compile(r"(?:[0-9]{2}|[0-9]{3}[0-9Xx]|[0-9A-Z]{4})(?![\w*])")
_VALUE_OPENS, _VALUE_CLOSES = "\"\x01'=>,;\x05:|([ \t\r\n", "\"\x01'&\x02<,;\x05:@|)].。 \t\r\n"
_MARKDOWN = re.compile(
    r"(?<![\w*])\*{3}\w[^*\n]{0,512}+(?<!\s)\*{3}"  # emphasis
    r"""|(?<![^\n"]) {0,3}\*{3} \w[^*\n]{0,512}+(?:(?<= )\*{3})?"""  # a banner, or a line of a patch
    r"""|(?<![^\n"]) {0,3}\*{3,}+ {0,3}(?=\r?\n)(?!\r\n--\S)"""  # a rule, which the value of a multipart field is not
    r"""|(?<=\n) {0,3}\*{3,}+ {0,3}(?="|\Z)"""
)
_REDACTED = re.compile(r"\[REDACTED:\w+\]")


def has_placeholder(text: str) -> bool:
    text = View(text).text
    if _REDACTED.search(text) or TOKEN.search(text):
        return True
    if "***" not in text:
        return False
    # Markdown's rules and emphasis are stars too, so what stands around them decides.
    outside_markdown = _MARKDOWN.sub("_", text)
    return any(map(_is_partial, _STARS.finditer(text))) or any(map(_is_whole, _STARS.finditer(outside_markdown)))


def _is_partial(stars: re.Match[str]) -> bool:
    text, start, end = stars.string, *stars.span()
    return bool(_AFTER_STARS.match(text, end) or (end - start >= 4 and _LAST_CHARACTERS.match(text, end)))


def _is_whole(stars: re.Match[str]) -> bool:
    text, start, end = stars.string, *stars.span()
    return end - start in (3, 8) and text[start - 1 : start] in _VALUE_OPENS and text[end : end + 1] in _VALUE_CLOSES
