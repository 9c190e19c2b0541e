"""Finds values that were turned back from tokens, when an upstream repeats them in its own spelling."""

import re
from collections.abc import Mapping

import re2

from pillion.masking.detectors.patterns import PatternDetector
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.view import fold, spellings_of

_NUMBER = re.compile(r"[-+(). 0-9]*(?:[0-9][-(). ]*){7}")
_NATIONAL_DIGITS = 10


def _spellings(value: str) -> str:
    value = fold(value)
    if not _NUMBER.fullmatch(value):
        return "[ +-]?".join(f"[{re2.escape(spellings_of(c))}]" for c in value if c != " ") or " +"
    digits = re.sub(r"\D", "", value)  # a country code may come or go
    leading = "".join(f"(?:{digit}[-(). +]{{0,3}})?" for digit in digits[:-_NATIONAL_DIGITS])
    return r"(?:\+[0-9]{0,3}[- ]?)?\(?" + leading + "[-(). +]{0,3}".join(digits[-_NATIONAL_DIGITS:])


def echo_masker(tokens_by_value: Mapping[str, str]) -> Masker:
    """Builds a masker that turns echoed values back into their tokens.

    Each value's token serves as its kind, and so as its stand-in.
    """
    patterns = [PatternDetector(token, f"(?i){_spellings(value)}") for value, token in tokens_by_value.items()]
    return Masker(Finder(patterns=patterns), lambda token, _: token)
