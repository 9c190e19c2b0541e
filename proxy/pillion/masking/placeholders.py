"""Recognises what masking leaves in place of a value, so that it is not saved over the real one.

Most masks have a form of their own. Plain stars in running text do not: Markdown and `make` write them too. Those
are recognised by the words next to them, if Pillion has lately given the agent the same.
"""

import re

from pillion.masking.formats.base64_text import wrapped_texts
from pillion.masking.tokens import TOKEN
from pillion.masking.view import View

_STARS = re.compile(r"\*{3,}")
_AFTER_STARS = re.compile(r"@[\w-]+\.\w|-\*\*-[0-9]{4}")
_LAST_CHARACTERS = re.compile(r"(?:[0-9]{2}|[0-9]{3}[0-9Xx]|[0-9A-Z]{4})(?![\w*])")
_VALUE_OPENS = re.compile(r"""(?:["\x01'=>,;\x05(\[]|[:=|,] ?|\t)\Z""")
_VALUE_CLOSES = re.compile(r"""["\x01'&\x02<,;\x05@)\]\t]| ?\||\Z""")
_LINE_ENDS = re.compile(r"\r?\n")
_ALONE = re.compile(r"""(?:\A|["\x01])\*+(?:\r?\n)?(?:\Z|["\x01])|\r\n\r\n\*+\r\n--\S""")
_REDACTED = re.compile(r"\[REDACTED:\w+\]")
_WORD = re.compile(r'[\s,.]{0,8}([^\s"\x01]{0,24})')


def _views(text: str) -> list[str]:
    return [View(each).text for each in (text, *(inner for _, _, inner in wrapped_texts(text)))]


def has_placeholder(text: str) -> bool:
    """Reports whether a text holds a mask that nothing else would write."""
    return any(
        _REDACTED.search(view) or TOKEN.search(view) or ("***" in view and any(map(_is_a_mask, _STARS.finditer(view))))
        for view in _views(text)
    )


def _is_a_mask(stars: re.Match[str]) -> bool:
    text, start, end = stars.string, *stars.span()
    if _AFTER_STARS.match(text, end) or (end - start >= 4 and _LAST_CHARACTERS.match(text, end)):
        return True
    if end - start not in (3, 8):
        return False
    before = text[max(start - 2, 0) : start]
    opens, starts_a_line = _VALUE_OPENS.search(before), before[-1:] in ("", "\n")
    if _VALUE_CLOSES.match(text, end):
        return bool(opens) or (starts_a_line and text[end : end + 1] in (",", ";", "\t")) or start == 0
    is_alone = _ALONE.match(text, max(start - 1, 0)) or _ALONE.match(text, max(start - 4, 0))
    return bool(is_alone or (opens and before[-1] not in '"\x01' and _LINE_ENDS.match(text, end)))


def star_contexts(text: str) -> set[int]:
    """Hashes each run of stars that could be a mask, once with the word before it and once with the word after."""
    found = set()
    for view in _views(text):
        for stars in (each for each in _STARS.finditer(view) if len(each[0]) in (3, 8)):
            before = _WORD.match(view[max(stars.start() - 32, 0) : stars.start()][::-1])
            after = _WORD.match(view, stars.end())
            sides = (("before", before and before[1]), ("after", after and after[1]))
            beside = {hash((stars[0], side, word)) for side, word in sides if word and any(map(str.isalnum, word))}
            found |= beside if any(word for _, word in sides) else {hash(stars[0])}
    return found
