"""Compares values as provenance does: ignoring letter case, a URL's scheme, `www.` and a trailing slash."""

import hashlib
import math
import re
from collections.abc import Iterator

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTERS = rf"[^\W{_CJK}]++"
# What joins two runs of letters into one address, path, account or number, so that neither run occurs whole.
_JOINT = r"[-.+@/?=&%~]++|:(?=\d|//)/*+|'(?!s\b)|(?<=\d),(?=\d{3}(?!\d))|[#!$*^|](?=[^\s@]{1,64}@)"
_WORD = re.compile(rf"((?:(?<![\w-])-(?=\d))?{_LETTERS}(?:(?:{_JOINT}){_LETTERS})*+)/?|(\S)")
# In `www.ann@a.example` the prefix is part of a mailbox's name.
_PREFIX = re.compile(r"(?:https?://(?:www\.)?|www\.)(?![^/]*@)")
_IS_STRUCTURED = re.compile(r"[@./\d]")
# A link runs to where every client would end it. Ending it sooner could pass the trusted start of a hostile one.
_START = r"(?:https?://|(?<![a-z0-9])www\.)"
_LINK = re.compile(
    rf"""(?:=\s{{0,8}}|\()(?:"\s*({_START}[^"]*)|'\s*({_START}[^']*)|<({_START}[^>]*))"""  # in an attribute, to its end
    rf"""|({_START}(?:(?!\]\()[^\s<>"，。；！？、）」]|["。](?=[a-z0-9])|[^\s<>](?=[^\s<>]{{0,256}}@))+)""",
    re.IGNORECASE,
)


def spellings(value: object) -> list[str]:
    """Lists the texts that stand for a JSON scalar, the usual one first. A number equals its digits."""
    if isinstance(value, bool):
        return [str(value).lower()]
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value) and value.is_integer()):
        return [
            whole + zeros
            for whole in dict.fromkeys([f"{int(value)}", f"{int(value):,}"])
            for zeros in ("", ".0", ".00")
        ]
    if isinstance(value, float):
        plain = repr(float(value))
        return [plain, f"{plain}0"] if plain[-2] == "." else [plain]
    return [str(value)]


def _lower(text: str) -> str:
    """Lowers the case, but leaves look-alikes such as the Kelvin sign distinct from the letter that they resemble."""
    return text.lower() if text.isascii() else "".join(c.lower() if c.lower().upper() == c else c for c in text)


def _without_prefix(text: str) -> str:
    return text[prefix.end() :] if text.startswith(("http", "www.")) and (prefix := _PREFIX.match(text)) else text


def digest(text: str) -> str:
    """Returns a hash that is the same for all texts that count as equal."""
    normal = _without_prefix(_lower(text.strip())).removesuffix("/")
    return hashlib.blake2b(normal.encode(errors="replace"), digest_size=16).hexdigest()


def words_in(text: str) -> list[str]:
    """Splits a text into its normalised words. Each other character but a space is a word of its own."""
    return [_without_prefix(word) if word else other for word, other in _WORD.findall(_lower(text))]


def is_structured(word: str) -> bool:
    """Reports whether a word could be an address, a link or an account, rather than prose."""
    return len(word) > 1 and bool(_IS_STRUCTURED.search(word))


def links_in(text: str) -> Iterator[str]:
    for found in _LINK.findall(text) if "." in text or "//" in text else ():
        link = "".join(found).rstrip(".,;:!?'`*_")
        while link[-1] in ")]}" and link.count(link[-1]) > link.count("([{"[")]}".index(link[-1])]):
            link = link.rstrip(link[-1]).rstrip(".,;:!?'`*_")
        yield link
