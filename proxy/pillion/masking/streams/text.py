"""Running text. Only an end that could still grow into a value is held back."""

import re
import string

from pillion.masking.finder import Finder
from pillion.masking.formats.plain import plain_edits
from pillion.masking.masker import Masker
from pillion.masking.spans import Edit, Kind, apply
from pillion.masking.view import View
from pillion.wire.errors import Unreadable

MAX_HELD = 32 * 1024
_CONTEXT = 160  # characters already passed on that can still label a value
_LONGEST_WORD = 8 * 1024

_HALF_AN_ESCAPE = re.compile(
    r"(?:\\+(?:u[0-9a-fA-F]{0,3})?|(?:%[0-9A-Fa-f]{0,6}){1,3}|&(?:amp;)?#?[0-9a-zA-Z]{0,8}|\x1b\[?[0-9;]*)\Z"
)
# Short words and plain punctuation, in which no value can stand unless a word before them introduces a secret.
_PROSE = re.compile(r"""(?:[A-Za-z][a-z']{0,14}(?![\w.'-])|[A-Za-z][a-z']{0,14}\.(?!\S)|[ \n,!?\u4e00-\u9fff，。])*+""")
_IN_A_WORD = string.ascii_letters + "'.,!?"
_CUES = ("pass", "pwd", "secret", "key", "token", "bearer", "basic", "----", "curl", "mysql", "maria", "密", "令", "钥")
_OPEN_BLOCK = re.compile(
    r"(?:^|\n)((?:[ \t]*\|[^\n]*+\n)*+[ \t]*\|[^\n]*+\n?"
    r"|```(?:csv|tsv|json|ya?ml|xml|html)\r?\n(?:(?!```)[^\n]*+\n)*+[^\n]*+|`{1,3}[a-z]{0,4})\Z"
)
# These read backwards from the end of the text, which keeps them linear.
_WORD = re.compile(r"""[^\s"<>{}\[\]\u3000-\u9fff]*""")
_DIGITS = re.compile(r"(?:[0-9 .()-]*[0-9])?(?: ?\+?\(?)")
_WORD_AFTER_NUMBER = re.compile(r"[a-zA-Z转. -]{1,9}(?=[0-9]{2})|[0-9]{1,6}[ .]{0,2}(?:txe|x|转) ?(?=[0-9]{2})")
_IBAN = re.compile(r"(?:[ -]?[A-Za-z0-9]){0,30}[ -]?[0-9]{1,2} ?[A-Za-z]{2}(?![A-Za-z0-9])|[ ]?[A-Z]{2}\b")
_OPEN_SECRET = re.compile(
    r"-----BEGIN[A-Z0-9 ]*"
    r"(?:-{1,4}|(?<=PRIVATE KEY)[A-Z ]*-----(?:[^-]|-(?!----END))*+(?:-----END[A-Z0-9 ]*-{0,4})?)?\Z"
    r"""|(?i:pass\w{0,6}|pwd|secret|key|token)(?:["'\x01]?,?\s{0,32}["'\x01 ]value)?"""
    r"""["'\x01*]{0,2} ?(?:[:=>]{1,2}|is|was|,|(?<= ))\*{0,2}\s{0,4}["'`\x01][^"'`\x01\n]{0,1024}\Z"""
)
_NUMBER_KINDS = frozenset({Kind.PHONE, Kind.CARD, Kind.US_SSN, Kind.CN_ID})


def _length(backwards: re.Pattern[str], reversed_text: str, start: int = 0) -> int:
    return found.end() if (found := backwards.match(reversed_text, start)) else 0


def unfinished_from(finder: Finder, text: str) -> int:
    """Returns the position from which the end of a text could still grow into a value."""
    backwards, held = text[: -_LONGEST_WORD - 1 : -1], 0
    if Kind.EMAIL in finder.kinds or Kind.SECRET in finder.kinds or Kind.IBAN in finder.kinds:
        held = _length(_WORD, backwards)
    if not _NUMBER_KINDS.isdisjoint(finder.kinds):
        for skipped in (0, _length(_WORD_AFTER_NUMBER, backwards)):  # "(mobile)" after a number can make it a phone
            run = backwards[: _length(_DIGITS, backwards, skipped)].rstrip(" ")
            held = max(held, len(run) if not skipped or sum(map(str.isdigit, run)) >= 7 else 0)
    if Kind.IBAN in finder.kinds:
        held = max(held, _length(_IBAN, backwards))
    starts = [len(text) - held, *(pattern.unfinished_from(text) for pattern in finder.patterns)]
    if Kind.SECRET in finder.kinds and (secret := _OPEN_SECRET.search(text)):
        starts.append(secret.start())
    return min(starts)


class TextStream:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._text = ""
        self._passed = 0  # how much of `_text` is only context
        self._finds_secrets = Kind.SECRET in masker.finder.kinds
        self._holds_words = not masker.finder.kinds.isdisjoint((Kind.EMAIL, Kind.SECRET, Kind.IBAN))

    def feed(self, piece: str, *, final: bool = False) -> str:
        text = self._text = self._text + piece
        if not final and self._is_plain_prose(text):
            start, cut = (
                self._passed,
                max(len(text.rstrip(_IN_A_WORD)) if self._holds_words else len(text), self._passed),
            )
            self._passed = min(cut, _CONTEXT)
            self._text = text[cut - self._passed :]
            return text[start:cut]
        cut = len(text) if final else self._safe_cut(text)
        edits = plain_edits(self._masker, text) if cut > self._passed else []
        for edit in sorted(edits, reverse=True) if not final else ():
            if edit.start < cut < edit.end or edit.end == len(text):
                cut = min(cut, edit.start)
        if cut <= self._passed:
            if len(text) > MAX_HELD + self._passed:
                raise Unreadable(f"one value in its stream is longer than {MAX_HELD:,} characters")
            return ""
        start = self._passed
        due = [Edit(max(e.start - start, 0), e.end - start, e.text) for e in edits if e.end > start and e.start < cut]
        self._passed = min(cut, _CONTEXT)
        self._text = text[cut - self._passed :]
        return apply(text[start:cut], due)

    def _is_plain_prose(self, text: str) -> bool:
        """Reports whether the detectors can be spared, as they can for most of what a model writes."""
        if self._masker.finder.patterns or not _PROSE.fullmatch(text, self._passed):
            return False
        if self._masker.fields and any(mark in text for mark in ":=：|`"):
            return False
        return not (self._finds_secrets and any(map(text.lower().__contains__, _CUES)))

    def _safe_cut(self, text: str) -> int:
        """Finds how much can be passed on. With fields, a table or a fenced document waits until it is whole."""
        block = _OPEN_BLOCK.search(text) if self._masker.fields and ("|" in text or "`" in text) else None
        return min(self._before_an_open_value(text), block.start(1) if block else len(text))

    def _before_an_open_value(self, text: str) -> int:
        start = max(len(text) - MAX_HELD, 0)
        half = _HALF_AN_ESCAPE.search(text, max(len(text) - 24, 0))
        view = View(text[start : half.start() if half else None])
        return start + view.original_offset(unfinished_from(self._masker.finder, view.text))
