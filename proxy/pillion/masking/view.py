"""A text as its reader will understand it, with a way back to each original character.

JSON escapes (at any depth of nesting), Markdown escapes, percent-encoding and HTML entities are undone, terminal
colours are left out, and full-width characters are folded, whatever format the text claims to have.
Detectors read the view; edits go to the original.
"""

import html
import re
from bisect import bisect_right
from functools import lru_cache
from urllib.parse import unquote

# Punctuation that was escaped is data, and must not look like the end of a string or a parameter.
SOFT_QUOTE = "\x01"
_SOFTENED = {'"': SOFT_QUOTE, "&": "\x02", "#": "\x03", "?": "\x04", ";": "\x05"}
_SOFT_SLASH = "\x06"
_HARDENED = str.maketrans({soft: hard for hard, soft in _SOFTENED.items()} | {_SOFT_SLASH: "/"})

COLOUR = re.compile(r"\x1b(?:\[[0-9;]{0,32}[mK]|\(B)")
_INVISIBLE = "\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff\u00ad"
_ESCAPE = re.compile(
    r'\\\\*+(?:u001[bB](?:\[[0-9;]{0,32}[mK]|\(B)|u[0-9a-fA-F]{4}|[nrtbf/"_.+@()*-])?'
    rf"|{COLOUR.pattern}"
    r"|%(?:[C-Dc-d][0-9A-Fa-f]%[89ABab][0-9A-Fa-f]|[Ee][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f]){2}"
    r"|(?:25){0,2}(?:[2-7][0-9A-Fa-f]|0[9ADad]))"
    r"|&(?:amp;)?(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-z]{2,8});"
    + "".join(f"|{character}" for character in _INVISIBLE)
)
_JSON_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "/": "/"}

_FOLDED = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), ord(" "))
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), ord("-"))
)
del _FOLDED[ord("＂")], _FOLDED[ord("＼")]
_FOLDABLE = re.compile("[" + "".join(map(chr, _FOLDED)) + "]+")


@lru_cache(maxsize=4096)
def _meaning(escape: str) -> str:
    if "[" in escape or escape.endswith("(B"):
        return ""
    if escape[0] == "\\":
        tail = escape.lstrip("\\")
        if not tail or (tail == '"' and len(escape) % 2):  # backslashes that escape only each other
            return escape
        meaning = chr(int(tail[1:], 16)) if tail[0] == "u" else _JSON_LETTERS.get(tail, tail)
    elif escape[0] == "%":
        meaning = unquote(escape if len(escape) % 3 == 0 else "%" + escape[-2:]).replace("/", _SOFT_SLASH)
    else:
        meaning = html.unescape(html.unescape(escape))
    if meaning in _INVISIBLE:
        return ""
    if len(meaning) > 1:
        return escape
    return "\ufffd" if "\ud800" <= meaning <= "\udfff" else _SOFTENED.get(meaning, meaning)


def spellings_of(character: str) -> str:
    """Returns the forms that a character can have in a view: itself, or marked as having been escaped."""
    return character + {**_SOFTENED, "/": _SOFT_SLASH}.get(character, "")


def fold(text: str) -> str:
    """Converts full-width letters, digits and punctuation to ASCII, one character for one."""
    return text if text.isascii() else _FOLDABLE.sub(lambda run: run[0].translate(_FOLDED), text)


class View:
    __slots__ = ("_ends", "_invisible", "_shifts", "_unescaped", "text")

    def __init__(self, original: str) -> None:
        self._ends = [0]  # where in the view each escape ends...
        self._shifts = [0]  # ...and how far the original is ahead from there on
        self._invisible: dict[int, int] = {}  # how far it is ahead just before each place where something is left out
        escaped = "\\" in original or "\x1b" in original or "%" in original or "&" in original or not original.isascii()
        self._unescaped = _ESCAPE.sub(self._undo, original) if escaped else original
        self.text = fold(self._unescaped)

    def _undo(self, escape: re.Match[str]) -> str:
        meaning = _meaning(escape[0]) if len(escape[0]) < 64 else _meaning.__wrapped__(escape[0])
        shift = self._shifts[-1] + len(escape[0]) - len(meaning)
        if not meaning:
            self._invisible.setdefault(escape.end() - shift, self._shifts[-1])
        self._ends.append(escape.end() - shift)
        self._shifts.append(shift)
        return meaning

    def original_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._ends, offset) - 1]

    def original_end(self, offset: int) -> int:
        """Maps the end of a value, so that a colour code after it stays outside."""
        return offset + self._invisible[offset] if offset in self._invisible else self.original_offset(offset)

    def value(self, start: int, end: int) -> str:
        value = self._unescaped[start:end]
        return value if value.isprintable() else value.translate(_HARDENED)
