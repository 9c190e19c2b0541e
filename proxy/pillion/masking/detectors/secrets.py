"""Keys, tokens and passwords: by a provider's own prefix, or by the name that a value is given."""

import re
from collections.abc import Callable

import re2

from pillion.masking.spans import Hit, Kind

_PREFIXED = "|".join(
    (
        r"sk-[\w-]{20,}",  # OpenAI, Anthropic and their imitators
        r"[sr]k_(?:live|test)_\w{16,}|whsec_[\w+/=]{24,}",  # Stripe
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|LTAI[A-Za-z0-9]{12,30}|AKID[A-Za-z0-9]{32}",  # AWS, Alibaba, Tencent
        r"AIza[\w-]{35}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",  # Google
        r"xox[abeprs]-[A-Za-z0-9-]{10,}|xapp-[0-9]-[A-Za-z0-9-]{10,}",  # Slack
        r"hooks\.slack\.com/services/[A-Za-z0-9/]{20,}",
        r"(?:hf|npm|gsk|r8|shpat|shpss|dop_v1|lin_api|ntn)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}",
        r"pypi-[\w-]{50,}|hv[sb]\.[\w-]{24,}|dapi[0-9a-f]{32}|dckr_pat_[\w-]{20,}|SG\.[\w-]{20,}\.[\w-]{20,}",
        r"[0-9]{8,10}:AA[\w-]{33}",  # Telegram
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # a JSON Web Token
    )
)
_PASSWORD = r"pass(?:word|wd|phrase|code)|pwd|[_-]pass"
_KEY = r"secret|(?:api|access|secret|private|account|app|signing|encryption)[ _-]?key|token"
_GIVEN = r"""["'\x01]?(?: ?(?:[:=>]|is |was )|,?\s{0,32}["'\x01 ]value["'\x01]? ?[:=])"""

_QUOTED = r"""
    "(?P<double>[^\s,:}\]"][^"\n]{0,1024})"
  | \x01(?P<soft>[^\s,:}\]"\x01][^"\x01\n]{0,1024})\x01
  | '(?P<single>[^\s"'][^"'\n]{0,1024})'
"""
_PLAIN = r"""[^\s"'\x01<>&,;{}\[\]()\\\x7f-\U0010ffff]"""
_NEXT_PARAMETER = r"(?:[\w.\[\]-]{1,64}|[A-Z][a-z]{1,16}(?:[ ][A-Za-z]{1,16}){1,3})="  # &user= or ;Initial Catalog=
_BARE = rf"(?P<bare>{_PLAIN}(?:{_PLAIN}|[&;]{{1,4}}(?={_PLAIN})(?!{_NEXT_PARAMETER})){{0,4095}})"
_VALUE = re.compile(rf"[>=]? {{0,4}}(?:{_QUOTED}|{_BARE})".replace(" {0,4}", r"[ \t]{0,4}"), re.VERBOSE)
_PLACEHOLDER = re.compile(
    r"[$<{%*\[].*|[A-Z]+(?:_[A-Z]+)+|(.)\1*|(?i:your|example|os\.|process\.env|https?://).*"
    r"|(?:req|request|self|this|ctx|config|settings|args|params|options|props|form)(?:\.[A-Za-z_]\w*)+"
)
_NOT_A_PASSWORD = frozenset(
    "null none nil true false string required password undefined optional incorrect mismatch redacted unchanged "
    "accepted rejected disabled encrypted forgotten".split()
)
_END_OF_LINE = re.compile(r"""[\r\n"\x01]|\Z""")
_CERTIFICATE_NAME = re.compile(r"(?:[a-z]+-){0,4}(?:tls|certs?)(?:-[a-z]+){0,4}(?:-v?[0-9]{1,4})?")
_IN_COMMAND = re.compile(
    r"""\bcurl\b(?:.|(?<=\\)\n){0,256}?\s(?:-u ?|--user[ =])["'\x01]?[\w.@-]{1,64}:(?!\s)"""
    r"|\b(?:mysql|mariadb)[a-z-]{0,8}(?= -)[^\n|;&]{0,256}? -p(?!\s)"
)
_NOT_A_CREDENTIAL = re.compile(r"(?i:next|page|pagination|continuation|client|sync|change|request|idempotency)[_-]?\Z")
_CHINESE_NAME = re.compile(r"(?:密码|口令|密钥|秘钥|令牌)(?:是|为|改成|改为)?[ :=]{0,3}")
_KEY_BLOCK = re.compile(
    r"-----BEGIN[A-Z0-9 ]* PRIVATE KEY[A-Z ]*-----"
    r"(?:[A-Za-z0-9+/=\s:,.]|-(?!-)){0,16384}+(?:-----END[A-Z0-9 ]*-----)?"
)


def _looks_random(value: str) -> bool:
    mixed_case = sum(map(str.isupper, value)) >= 4 and sum(map(str.islower, value)) >= 4 and "_" not in value
    return any(map(str.isalpha, value)) and (any(map(str.isdigit, value)) or mixed_case)


def _value_at(text: str, position: int, accepts: Callable[[str, bool], bool]) -> tuple[int, int] | None:
    found = _VALUE.match(text, position)
    if not found or not found.lastgroup:
        return None
    quoted = found.lastgroup != "bare"
    value = found[found.lastgroup] if quoted else found["bare"].rstrip(".")
    if _PLACEHOLDER.fullmatch(value) or not accepts(value, quoted):
        return None
    return found.start(found.lastgroup), found.start(found.lastgroup) + len(value)


def _password(text: str, _: int, end: int) -> tuple[int, int] | None:
    def accepts(value: str, quoted: bool) -> bool:
        if len(value) < 4 or value.lower() in _NOT_A_PASSWORD:
            return False
        assigned = text[end - 1] in "=>"
        # A word after a colon is prose, unless it is long and nothing follows it.
        stop = text.find(value, end) + len(value)
        alone = text[end - 1] == ":" and len(value) >= 8 and value.isalpha() and bool(_END_OF_LINE.match(text, stop))
        return quoted or assigned or alone or (len(value) >= 6 and not value.replace("-", "").rstrip("!?:").isalpha())

    return _value_at(text, end, accepts)


def _key(text: str, start: int, end: int) -> tuple[int, int] | None:
    is_token = text[start : start + 5].lower() == "token"
    in_arn = text[start - 1 : start] == ":" == text[end - 1]
    if in_arn or (is_token and _NOT_A_CREDENTIAL.search(text, max(start - 16, 0), start)):
        return None

    def accepts(value: str, _: bool) -> bool:
        return len(value) >= (16 if is_token else 8) and _looks_random(value) and not _CERTIFICATE_NAME.fullmatch(value)

    return _value_at(text, end, accepts)


def _authorization(text: str, _: int, end: int) -> tuple[int, int] | None:
    return _value_at(text, end, lambda value, _: len(value) >= 12 and _looks_random(value))


def _prefixed(text: str, start: int, end: int) -> tuple[int, int] | None:
    words = text.startswith("sk-", start) and not _looks_random(text[start + 3 : min(end, start + 256)])
    return None if words else (start, end)


def _url_password(text: str, start: int, end: int) -> tuple[int, int] | None:
    start = text.index(":", start + 1) + 1
    return None if _PLACEHOLDER.fullmatch(text, start, end - 1) else (start, end - 1)


def _key_block(text: str, start: int, _: int) -> tuple[int, int] | None:
    block = _KEY_BLOCK.match(text, start)
    return block.span() if block else None


_CLUES: dict[str, Callable[[str, int, int], tuple[int, int] | None]] = {
    rf"\b(?:{_PREFIXED})": _prefixed,
    r"-----BEGIN[A-Z0-9 ]{0,24} PRIVATE KEY": _key_block,
    r"""://[^\s:/"'<>]*:[^\s/"'<>,\\]+@""": _url_password,
    r"""(?i:\bbearer |authorization["'\x01]?[:=] ?["'\x01]?(?:basic|token) )""": _authorization,
    rf"(?i:(?:{_PASSWORD}){_GIVEN}|--password )": _password,
    rf"(?i:(?:{_KEY}){_GIVEN}|--(?:token|api-key) )": _key,
}
_ANY_CLUE = re2.compile("|".join(f"({clue})" for clue in _CLUES).encode())
_READERS = list(_CLUES.values())


def find_secrets(text: str) -> list[Hit]:
    found = []
    covered = 0
    for clue in _ANY_CLUE.finditer(text.encode("ascii", "replace")):  # one byte a character, so offsets agree
        if clue.end() > covered and (span := _READERS[clue.lastindex - 1](text, *clue.span())):
            found.append(span)
            covered = span[1]
    for name in () if text.isascii() else _CHINESE_NAME.finditer(text):
        if span := _value_at(text, name.end(), lambda value, _: len(value) >= 6 and not value.isalpha()):
            found.append(span)
    for option in _IN_COMMAND.finditer(text) if "curl" in text or "mysql" in text or "mariadb" in text else ():
        if span := _value_at(text, option.end(), lambda *_: True):
            found.append(span)
    return [(start, end, Kind.SECRET) for start, end in found]
