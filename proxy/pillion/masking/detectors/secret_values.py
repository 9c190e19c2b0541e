"""Decides whether what stands after a name such as `password` is a secret, or only code, prose or a placeholder."""

import re
from typing import NamedTuple

_QUOTED = r"""
    "(?P<double>[^\s,:}\]"][^"\n]{0,1024})"
  | \x01(?P<soft>[^\s,:}\]"\x01][^"\x01\n]{0,1024})\x01
  | '(?P<single>[^\s"'][^"'\n]{0,1024})'
  | `(?P<ticked>[^\s`"][^`"\n]{0,1024})`
"""
_PLAIN = r"""[^\s"'`\x01<>&,;{}\[\]()\\\x7f-\U0010ffff]"""
_NEXT_PARAMETER = r"(?:[\w.\[\]-]{1,64}|[A-Z][a-z]{1,16}(?:[ ][A-Za-z]{1,16}){1,3})="  # &user= or ;Initial Catalog=
_BARE = rf"(?P<bare>{_PLAIN}(?:{_PLAIN}|[&;]{{1,4}}(?={_PLAIN})(?!{_NEXT_PARAMETER})){{0,4095}})"
_VALUE = re.compile(rf"[>=]?[ \t]{{0,4}}(?:{_QUOTED}|{_BARE})", re.VERBOSE)

PLACEHOLDER = re.compile(
    r"[$<{%*\[].*|[A-Z]+(?:_[A-Z]+)+|(.)\1*|(?i:your|example|os\.|process\.env|https?://).*"
    r"|(?:req|request|self|this|ctx|config|settings|args|params|options|props|form)(?:\.[A-Za-z_]\w*)+"
)
_NOT_A_PASSWORD = frozenset(
    "null none nil true false string required password undefined optional incorrect mismatch redacted unchanged "
    "accepted rejected disabled encrypted forgotten boolean bytes passwd pass secret".split()
)
_END_OF_LINE = re.compile(r"""[\r\n"\x01]|\Z""")
_CERTIFICATE_NAME = re.compile(r"(?:[a-z]+-){0,4}(?:tls|certs?)(?:-[a-z]+){0,4}(?:-v?[0-9]{1,4})?")
# Words, as programmers join them: some_name, someName, a.b.c, a->b.
_WORDS = re.compile(
    r"[!&*]?_*(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|[A-Za-z](?![A-Za-z0-9])|[A-Z](?=[A-Z][a-z])|(?<![A-Za-z])[a-z](?=[A-Z][a-z])|(?:2|7|8|16|32|64|256|448|509|25519)(?![0-9])|[._/:-])++\??"
)
_IS_JOINED = re.compile(r"[._/:]|[a-z][A-Z]|^!")
_NAMES_A_SECRET = re.compile(r"pass(?:word|wd|phrase)|pwd|secret|token|credential", re.IGNORECASE)


class Value(NamedTuple):
    text: str  # all of it
    name_end: int  # where the name and its : or = end
    start: int
    end: int
    is_quoted: bool

    @property
    def written(self) -> str:
        return self.text[self.start : self.end]


def value_at(text: str, position: int) -> Value | None:
    found = _VALUE.match(text, position)
    if not found or not found.lastgroup:
        return None
    is_quoted = found.lastgroup != "bare"
    written = found[found.lastgroup] if is_quoted else found["bare"].rstrip(".")
    start = found.start(found.lastgroup)
    return None if PLACEHOLDER.fullmatch(written) else Value(text, position, start, start + len(written), is_quoted)


def looks_random(written: str) -> bool:
    mixed_case = sum(map(str.isupper, written)) >= 4 and sum(map(str.islower, written)) >= 4 and "_" not in written
    return any(map(str.isalpha, written)) and (any(map(str.isdigit, written)) or mixed_case)


def _is_made_of_words(written: str) -> bool:
    """Reports whether a value is a name such as `max_size` or `AwsCredentials`, which no generator would make."""
    pieces = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", written))
    return bool(_WORDS.fullmatch(written)) and len(written) >= 3 * pieces and not written.isupper()


def is_code(value: Value) -> bool:
    """Reports whether an unquoted value is an expression: a call, an index, a variable or a type."""
    text, written = value.text, value.written
    after, operator = text[value.end : value.end + 2], text[value.name_end - 2 : value.name_end + 1]
    if value.is_quoted:
        return written.startswith((")", "+ ", "; ")) or written.endswith(" +")  # the text between two strings
    if operator[1:] in ("==", "::") or (
        after[:1] in ("(", "[", "<") and after != "</" and re.fullmatch(r"[\w.:!$]+", written)
    ):
        return True
    if not _WORDS.fullmatch(written.rstrip("-")):
        return False
    is_a_setting = operator[1:] == ": " or (operator[1] == "=" and operator[0] != " ")
    if is_a_setting and _END_OF_LINE.match(text, value.end) and re.fullmatch(r"[A-Z]?[a-z][a-z_-]+", written):
        return False
    is_spaced = operator[::2] == "  " or operator[1:] == ": "
    ends_an_expression = (
        after[:1] in (",", ")")
        or after in (" =", " |", " ?", " +", " &", " {", " }")
        or (is_spaced and after[:1] == ";")
    )
    is_camel_case = len(re.findall(r"[a-z]{2}[A-Z][a-z]", written)) >= 1 and ends_an_expression
    if (is_camel_case or not any(map(str.isdigit, written))) and (
        ends_an_expression or _NAMES_A_SECRET.search(written)
    ):
        return True
    line = text[text.rfind("\n", max(value.name_end - 120, 0), value.name_end) + 1 : value.name_end]
    is_a_statement = operator[::2] == "  " and (line[:1] in " \t" or "self." in line or "this." in line)
    return is_a_statement or (bool(_IS_JOINED.search(written)) and (is_spaced or ends_an_expression))


def is_a_password(value: Value) -> bool:
    text, written = value.text, value.written
    if len(written) < 4 or written.lower() in _NOT_A_PASSWORD or is_code(value):
        return False
    if value.is_quoted:  # but not a label for a form, or the name of a setting
        return not (
            _NAMES_A_SECRET.search(written) and re.fullmatch(r"[A-Za-z ._:#'-]+", written) and _is_a_label(written)
        )
    mark = text[max(value.name_end - 3, 0) : value.name_end].rstrip("*")[-1:]
    # A word after a colon is prose, unless it is long and nothing follows it.
    is_alone = mark == ":" and len(written) >= 8 and written.isalpha() and bool(_END_OF_LINE.match(text, value.end))
    return mark in "=>" or is_alone or (len(written) >= 6 and not written.replace("-", "").rstrip("!?:").isalpha())


def _is_a_label(written: str) -> bool:
    return not re.search(r"(?i)secret|^my", written)


def is_a_key(value: Value, shortest: int = 8) -> bool:
    written = value.written
    is_a_name = _CERTIFICATE_NAME.fullmatch(written) or _is_made_of_words(written) or " " in written
    return len(written) >= shortest and looks_random(written) and not is_a_name and not is_code(value)
